from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from kerncache.v1 import cache_pb2 as _cache_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DaemonStatus(_message.Message):
    __slots__ = ["admin", "caller", "errors", "home_namespace", "remote", "remote_namespaces", "start_time", "version", "warnings"]
    ADMIN_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    HOME_NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    REMOTE_FIELD_NUMBER: _ClassVar[int]
    REMOTE_NAMESPACES_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    admin: bool
    caller: str
    errors: _containers.RepeatedScalarFieldContainer[str]
    home_namespace: str
    remote: str
    remote_namespaces: _containers.RepeatedScalarFieldContainer[str]
    start_time: _timestamp_pb2.Timestamp
    version: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[str] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., caller: _Optional[str] = ..., home_namespace: _Optional[str] = ..., admin: bool = ..., warnings: _Optional[_Iterable[str]] = ..., remote: _Optional[str] = ..., errors: _Optional[_Iterable[str]] = ..., remote_namespaces: _Optional[_Iterable[str]] = ...) -> None: ...

class ExplainMissesRequest(_message.Message):
    __slots__ = ["label", "limit", "run_id"]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    label: str
    limit: int
    run_id: str
    def __init__(self, limit: _Optional[int] = ..., run_id: _Optional[str] = ..., label: _Optional[str] = ...) -> None: ...

class ExplainMissesResponse(_message.Message):
    __slots__ = ["misses"]
    class Cause(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class Difference(_message.Message):
        __slots__ = ["field", "stored", "wanted"]
        FIELD_FIELD_NUMBER: _ClassVar[int]
        STORED_FIELD_NUMBER: _ClassVar[int]
        WANTED_FIELD_NUMBER: _ClassVar[int]
        field: str
        stored: str
        wanted: str
        def __init__(self, field: _Optional[str] = ..., wanted: _Optional[str] = ..., stored: _Optional[str] = ...) -> None: ...
    class Miss(_message.Message):
        __slots__ = ["cause", "differences", "key", "nearest", "reason", "removal_time", "time"]
        CAUSE_FIELD_NUMBER: _ClassVar[int]
        DIFFERENCES_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        NEAREST_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        REMOVAL_TIME_FIELD_NUMBER: _ClassVar[int]
        TIME_FIELD_NUMBER: _ClassVar[int]
        cause: ExplainMissesResponse.Cause
        differences: _containers.RepeatedCompositeFieldContainer[ExplainMissesResponse.Difference]
        key: _cache_pb2.Key
        nearest: _cache_pb2.Key
        reason: str
        removal_time: _timestamp_pb2.Timestamp
        time: _timestamp_pb2.Timestamp
        def __init__(self, key: _Optional[_Union[_cache_pb2.Key, _Mapping]] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., cause: _Optional[_Union[ExplainMissesResponse.Cause, str]] = ..., removal_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., nearest: _Optional[_Union[_cache_pb2.Key, _Mapping]] = ..., differences: _Optional[_Iterable[_Union[ExplainMissesResponse.Difference, _Mapping]]] = ..., reason: _Optional[str] = ...) -> None: ...
    BYPASSED: ExplainMissesResponse.Cause
    CAUSE_UNSPECIFIED: ExplainMissesResponse.Cause
    DAMAGED: ExplainMissesResponse.Cause
    DELETED: ExplainMissesResponse.Cause
    EVICTED: ExplainMissesResponse.Cause
    EXPIRED: ExplainMissesResponse.Cause
    MISSES_FIELD_NUMBER: _ClassVar[int]
    NEVER_STORED: ExplainMissesResponse.Cause
    OTHER_CONFIG: ExplainMissesResponse.Cause
    OTHER_NAME: ExplainMissesResponse.Cause
    OTHER_RANK: ExplainMissesResponse.Cause
    REJECTED: ExplainMissesResponse.Cause
    misses: _containers.RepeatedCompositeFieldContainer[ExplainMissesResponse.Miss]
    def __init__(self, misses: _Optional[_Iterable[_Union[ExplainMissesResponse.Miss, _Mapping]]] = ...) -> None: ...

class FlushRequest(_message.Message):
    __slots__ = ["max_wait"]
    MAX_WAIT_FIELD_NUMBER: _ClassVar[int]
    max_wait: _duration_pb2.Duration
    def __init__(self, max_wait: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class FlushResponse(_message.Message):
    __slots__ = ["reason", "unsent"]
    REASON_FIELD_NUMBER: _ClassVar[int]
    UNSENT_FIELD_NUMBER: _ClassVar[int]
    reason: str
    unsent: int
    def __init__(self, unsent: _Optional[int] = ..., reason: _Optional[str] = ...) -> None: ...

class GetStatsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListLeasesRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListLeasesResponse(_message.Message):
    __slots__ = ["leases"]
    class Lease(_message.Message):
        __slots__ = ["holder", "key", "waiters"]
        HOLDER_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        WAITERS_FIELD_NUMBER: _ClassVar[int]
        holder: ListLeasesResponse.Party
        key: _cache_pb2.Key
        waiters: _containers.RepeatedCompositeFieldContainer[ListLeasesResponse.Party]
        def __init__(self, key: _Optional[_Union[_cache_pb2.Key, _Mapping]] = ..., holder: _Optional[_Union[ListLeasesResponse.Party, _Mapping]] = ..., waiters: _Optional[_Iterable[_Union[ListLeasesResponse.Party, _Mapping]]] = ...) -> None: ...
    class Party(_message.Message):
        __slots__ = ["process", "since", "user"]
        PROCESS_FIELD_NUMBER: _ClassVar[int]
        SINCE_FIELD_NUMBER: _ClassVar[int]
        USER_FIELD_NUMBER: _ClassVar[int]
        process: str
        since: _timestamp_pb2.Timestamp
        user: str
        def __init__(self, user: _Optional[str] = ..., process: _Optional[str] = ..., since: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...
    LEASES_FIELD_NUMBER: _ClassVar[int]
    leases: _containers.RepeatedCompositeFieldContainer[ListLeasesResponse.Lease]
    def __init__(self, leases: _Optional[_Iterable[_Union[ListLeasesResponse.Lease, _Mapping]]] = ...) -> None: ...

class ListRunsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListRunsResponse(_message.Message):
    __slots__ = ["runs"]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[Run]
    def __init__(self, runs: _Optional[_Iterable[_Union[Run, _Mapping]]] = ...) -> None: ...

class PinMatchingRequest(_message.Message):
    __slots__ = ["filter", "pinned"]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    filter: _cache_pb2.Filter
    pinned: bool
    def __init__(self, filter: _Optional[_Union[_cache_pb2.Filter, _Mapping]] = ..., pinned: bool = ...) -> None: ...

class PinRequest(_message.Message):
    __slots__ = ["key", "pinned"]
    KEY_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    key: _cache_pb2.Key
    pinned: bool
    def __init__(self, key: _Optional[_Union[_cache_pb2.Key, _Mapping]] = ..., pinned: bool = ...) -> None: ...

class PrefetchProgress(_message.Message):
    __slots__ = ["failed", "fetched", "present"]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    FETCHED_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    failed: Total
    fetched: Total
    present: Total
    def __init__(self, fetched: _Optional[_Union[Total, _Mapping]] = ..., present: _Optional[_Union[Total, _Mapping]] = ..., failed: _Optional[_Union[Total, _Mapping]] = ...) -> None: ...

class PrefetchRequest(_message.Message):
    __slots__ = ["filter"]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    filter: _cache_pb2.Filter
    def __init__(self, filter: _Optional[_Union[_cache_pb2.Filter, _Mapping]] = ...) -> None: ...

class PurgeRemoteRequest(_message.Message):
    __slots__ = ["dry_run", "filter", "include_pinned"]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_PINNED_FIELD_NUMBER: _ClassVar[int]
    dry_run: bool
    filter: _cache_pb2.Filter
    include_pinned: bool
    def __init__(self, filter: _Optional[_Union[_cache_pb2.Filter, _Mapping]] = ..., dry_run: bool = ..., include_pinned: bool = ...) -> None: ...

class PurgeRequest(_message.Message):
    __slots__ = ["dry_run", "filter", "include_pinned"]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_PINNED_FIELD_NUMBER: _ClassVar[int]
    dry_run: bool
    filter: _cache_pb2.Filter
    include_pinned: bool
    def __init__(self, filter: _Optional[_Union[_cache_pb2.Filter, _Mapping]] = ..., dry_run: bool = ..., include_pinned: bool = ...) -> None: ...

class Run(_message.Message):
    __slots__ = ["bypasses", "directory", "hits", "host", "id", "label", "last_time", "misses", "saved", "start_time", "user", "waits"]
    BYPASSES_FIELD_NUMBER: _ClassVar[int]
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    HITS_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    LAST_TIME_FIELD_NUMBER: _ClassVar[int]
    MISSES_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    bypasses: int
    directory: str
    hits: int
    host: str
    id: str
    label: str
    last_time: _timestamp_pb2.Timestamp
    misses: int
    saved: _duration_pb2.Duration
    start_time: _timestamp_pb2.Timestamp
    user: str
    waits: int
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., host: _Optional[str] = ..., directory: _Optional[str] = ..., user: _Optional[str] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., last_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., hits: _Optional[int] = ..., misses: _Optional[int] = ..., waits: _Optional[int] = ..., bypasses: _Optional[int] = ..., saved: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class Stats(_message.Message):
    __slots__ = ["activity", "clients", "count_start_time", "disk_size", "max_size", "usage"]
    class Activity(_message.Message):
        __slots__ = ["counters", "kind", "namespace"]
        class CountersEntry(_message.Message):
            __slots__ = ["key", "value"]
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        COUNTERS_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        counters: _containers.ScalarMap[str, int]
        kind: str
        namespace: str
        def __init__(self, namespace: _Optional[str] = ..., kind: _Optional[str] = ..., counters: _Optional[_Mapping[str, int]] = ...) -> None: ...
    class Client(_message.Message):
        __slots__ = ["active", "name", "requests"]
        ACTIVE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        REQUESTS_FIELD_NUMBER: _ClassVar[int]
        active: int
        name: str
        requests: int
        def __init__(self, name: _Optional[str] = ..., requests: _Optional[int] = ..., active: _Optional[int] = ...) -> None: ...
    class Usage(_message.Message):
        __slots__ = ["entries", "namespace", "quota", "size", "used"]
        ENTRIES_FIELD_NUMBER: _ClassVar[int]
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        QUOTA_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        USED_FIELD_NUMBER: _ClassVar[int]
        entries: int
        namespace: str
        quota: int
        size: int
        used: int
        def __init__(self, namespace: _Optional[str] = ..., entries: _Optional[int] = ..., size: _Optional[int] = ..., used: _Optional[int] = ..., quota: _Optional[int] = ...) -> None: ...
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    COUNT_START_TIME_FIELD_NUMBER: _ClassVar[int]
    DISK_SIZE_FIELD_NUMBER: _ClassVar[int]
    MAX_SIZE_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    activity: _containers.RepeatedCompositeFieldContainer[Stats.Activity]
    clients: _containers.RepeatedCompositeFieldContainer[Stats.Client]
    count_start_time: _timestamp_pb2.Timestamp
    disk_size: int
    max_size: int
    usage: _containers.RepeatedCompositeFieldContainer[Stats.Usage]
    def __init__(self, activity: _Optional[_Iterable[_Union[Stats.Activity, _Mapping]]] = ..., usage: _Optional[_Iterable[_Union[Stats.Usage, _Mapping]]] = ..., clients: _Optional[_Iterable[_Union[Stats.Client, _Mapping]]] = ..., max_size: _Optional[int] = ..., disk_size: _Optional[int] = ..., count_start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class SummarizeRequest(_message.Message):
    __slots__ = ["filter", "group_by"]
    class Dimension(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    AGE: SummarizeRequest.Dimension
    CONFIG_HASH: SummarizeRequest.Dimension
    DIMENSION_UNSPECIFIED: SummarizeRequest.Dimension
    FILTER_FIELD_NUMBER: _ClassVar[int]
    GROUP_BY_FIELD_NUMBER: _ClassVar[int]
    KIND: SummarizeRequest.Dimension
    NAMESPACE: SummarizeRequest.Dimension
    RANK: SummarizeRequest.Dimension
    filter: _cache_pb2.Filter
    group_by: _containers.RepeatedScalarFieldContainer[SummarizeRequest.Dimension]
    def __init__(self, filter: _Optional[_Union[_cache_pb2.Filter, _Mapping]] = ..., group_by: _Optional[_Iterable[_Union[SummarizeRequest.Dimension, str]]] = ...) -> None: ...

class SummarizeResponse(_message.Message):
    __slots__ = ["groups", "total"]
    class Group(_message.Message):
        __slots__ = ["labels", "total"]
        LABELS_FIELD_NUMBER: _ClassVar[int]
        TOTAL_FIELD_NUMBER: _ClassVar[int]
        labels: _containers.RepeatedScalarFieldContainer[str]
        total: Total
        def __init__(self, labels: _Optional[_Iterable[str]] = ..., total: _Optional[_Union[Total, _Mapping]] = ...) -> None: ...
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[SummarizeResponse.Group]
    total: Total
    def __init__(self, groups: _Optional[_Iterable[_Union[SummarizeResponse.Group, _Mapping]]] = ..., total: _Optional[_Union[Total, _Mapping]] = ...) -> None: ...

class Total(_message.Message):
    __slots__ = ["entries", "size", "stored_size"]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    STORED_SIZE_FIELD_NUMBER: _ClassVar[int]
    entries: int
    size: int
    stored_size: int
    def __init__(self, entries: _Optional[int] = ..., size: _Optional[int] = ..., stored_size: _Optional[int] = ...) -> None: ...

class VerifyProgress(_message.Message):
    __slots__ = ["checked", "damaged"]
    CHECKED_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FIELD_NUMBER: _ClassVar[int]
    checked: Total
    damaged: _containers.RepeatedCompositeFieldContainer[_cache_pb2.Key]
    def __init__(self, checked: _Optional[_Union[Total, _Mapping]] = ..., damaged: _Optional[_Iterable[_Union[_cache_pb2.Key, _Mapping]]] = ...) -> None: ...

class VerifyRequest(_message.Message):
    __slots__ = ["filter"]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    filter: _cache_pb2.Filter
    def __init__(self, filter: _Optional[_Union[_cache_pb2.Filter, _Mapping]] = ...) -> None: ...

from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from kerncache.v1 import cache_pb2 as _cache_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Cause(_message.Message):
    __slots__ = ["extent", "location", "remedy", "subject", "summary", "time", "type"]
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    BYPASS: Cause.Type
    EDIT: Cause.Type
    ENVIRONMENT: Cause.Type
    EXTENT_FIELD_NUMBER: _ClassVar[int]
    INPUTS: Cause.Type
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    NEW: Cause.Type
    REJECTED: Cause.Type
    REMEDY_FIELD_NUMBER: _ClassVar[int]
    REMOVED: Cause.Type
    SETTING: Cause.Type
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    TYPE_UNSPECIFIED: Cause.Type
    WAIT: Cause.Type
    extent: str
    location: str
    remedy: str
    subject: str
    summary: str
    time: _duration_pb2.Duration
    type: Cause.Type
    def __init__(self, type: _Optional[_Union[Cause.Type, str]] = ..., summary: _Optional[str] = ..., extent: _Optional[str] = ..., time: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., subject: _Optional[str] = ..., location: _Optional[str] = ..., remedy: _Optional[str] = ...) -> None: ...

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
        __slots__ = ["cause", "differences", "key", "label", "nearest", "reason", "removal_time", "run_id", "time"]
        CAUSE_FIELD_NUMBER: _ClassVar[int]
        DIFFERENCES_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        LABEL_FIELD_NUMBER: _ClassVar[int]
        NEAREST_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        REMOVAL_TIME_FIELD_NUMBER: _ClassVar[int]
        RUN_ID_FIELD_NUMBER: _ClassVar[int]
        TIME_FIELD_NUMBER: _ClassVar[int]
        cause: ExplainMissesResponse.Cause
        differences: _containers.RepeatedCompositeFieldContainer[ExplainMissesResponse.Difference]
        key: _cache_pb2.Key
        label: str
        nearest: _cache_pb2.Key
        reason: str
        removal_time: _timestamp_pb2.Timestamp
        run_id: str
        time: _timestamp_pb2.Timestamp
        def __init__(self, key: _Optional[_Union[_cache_pb2.Key, _Mapping]] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., cause: _Optional[_Union[ExplainMissesResponse.Cause, str]] = ..., removal_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., nearest: _Optional[_Union[_cache_pb2.Key, _Mapping]] = ..., differences: _Optional[_Iterable[_Union[ExplainMissesResponse.Difference, _Mapping]]] = ..., reason: _Optional[str] = ..., run_id: _Optional[str] = ..., label: _Optional[str] = ...) -> None: ...
    BYPASSED: ExplainMissesResponse.Cause
    CAUSE_UNSPECIFIED: ExplainMissesResponse.Cause
    DAMAGED: ExplainMissesResponse.Cause
    DELETED: ExplainMissesResponse.Cause
    EVICTED: ExplainMissesResponse.Cause
    EXPIRED: ExplainMissesResponse.Cause
    GONE: ExplainMissesResponse.Cause
    MISSES_FIELD_NUMBER: _ClassVar[int]
    NEVER_STORED: ExplainMissesResponse.Cause
    NOT_STORED_EARLIER: ExplainMissesResponse.Cause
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

class GetOverviewRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetRunReportRequest(_message.Message):
    __slots__ = ["id", "label", "with_timeline"]
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    WITH_TIMELINE_FIELD_NUMBER: _ClassVar[int]
    id: str
    label: str
    with_timeline: bool
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., with_timeline: bool = ...) -> None: ...

class GetStatsRequest(_message.Message):
    __slots__ = ["since"]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    since: _duration_pb2.Duration
    def __init__(self, since: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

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
    __slots__ = ["id", "label", "limit"]
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    id: str
    label: str
    limit: int
    def __init__(self, limit: _Optional[int] = ..., label: _Optional[str] = ..., id: _Optional[str] = ...) -> None: ...

class ListRunsResponse(_message.Message):
    __slots__ = ["runs"]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[Run]
    def __init__(self, runs: _Optional[_Iterable[_Union[Run, _Mapping]]] = ...) -> None: ...

class Overview(_message.Message):
    __slots__ = ["by_label", "by_namespace", "by_torch", "costliest_misses", "disk_size", "gemms", "host", "hours", "max_size", "runs", "time"]
    class CostlyMiss(_message.Message):
        __slots__ = ["cause", "run"]
        CAUSE_FIELD_NUMBER: _ClassVar[int]
        RUN_FIELD_NUMBER: _ClassVar[int]
        cause: Cause
        run: Run
        def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ..., cause: _Optional[_Union[Cause, _Mapping]] = ...) -> None: ...
    class Gemm(_message.Message):
        __slots__ = ["cublas_microseconds", "gpu_model", "hits", "microseconds", "problem"]
        CUBLAS_MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
        GPU_MODEL_FIELD_NUMBER: _ClassVar[int]
        HITS_FIELD_NUMBER: _ClassVar[int]
        MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
        PROBLEM_FIELD_NUMBER: _ClassVar[int]
        cublas_microseconds: float
        gpu_model: str
        hits: int
        microseconds: float
        problem: str
        def __init__(self, problem: _Optional[str] = ..., gpu_model: _Optional[str] = ..., microseconds: _Optional[float] = ..., cublas_microseconds: _Optional[float] = ..., hits: _Optional[int] = ...) -> None: ...
    class Hour(_message.Message):
        __slots__ = ["hits", "misses", "saved", "start_time"]
        HITS_FIELD_NUMBER: _ClassVar[int]
        MISSES_FIELD_NUMBER: _ClassVar[int]
        SAVED_FIELD_NUMBER: _ClassVar[int]
        START_TIME_FIELD_NUMBER: _ClassVar[int]
        hits: int
        misses: int
        saved: _duration_pb2.Duration
        start_time: _timestamp_pb2.Timestamp
        def __init__(self, start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., hits: _Optional[int] = ..., misses: _Optional[int] = ..., saved: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...
    BY_LABEL_FIELD_NUMBER: _ClassVar[int]
    BY_NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    BY_TORCH_FIELD_NUMBER: _ClassVar[int]
    COSTLIEST_MISSES_FIELD_NUMBER: _ClassVar[int]
    DISK_SIZE_FIELD_NUMBER: _ClassVar[int]
    GEMMS_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    HOURS_FIELD_NUMBER: _ClassVar[int]
    MAX_SIZE_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    by_label: SummarizeResponse
    by_namespace: SummarizeResponse
    by_torch: SummarizeResponse
    costliest_misses: _containers.RepeatedCompositeFieldContainer[Overview.CostlyMiss]
    disk_size: int
    gemms: _containers.RepeatedCompositeFieldContainer[Overview.Gemm]
    host: str
    hours: _containers.RepeatedCompositeFieldContainer[Overview.Hour]
    max_size: int
    runs: int
    time: _timestamp_pb2.Timestamp
    def __init__(self, hours: _Optional[_Iterable[_Union[Overview.Hour, _Mapping]]] = ..., runs: _Optional[int] = ..., costliest_misses: _Optional[_Iterable[_Union[Overview.CostlyMiss, _Mapping]]] = ..., by_namespace: _Optional[_Union[SummarizeResponse, _Mapping]] = ..., by_label: _Optional[_Union[SummarizeResponse, _Mapping]] = ..., by_torch: _Optional[_Union[SummarizeResponse, _Mapping]] = ..., gemms: _Optional[_Iterable[_Union[Overview.Gemm, _Mapping]]] = ..., max_size: _Optional[int] = ..., disk_size: _Optional[int] = ..., host: _Optional[str] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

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
    __slots__ = ["bypasses", "compiling", "directory", "duration", "has_compiled", "hits", "host", "id", "label", "last_time", "loading", "misses", "saved", "start_time", "tracing", "tuning", "user", "waiting", "waits"]
    BYPASSES_FIELD_NUMBER: _ClassVar[int]
    COMPILING_FIELD_NUMBER: _ClassVar[int]
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    DURATION_FIELD_NUMBER: _ClassVar[int]
    HAS_COMPILED_FIELD_NUMBER: _ClassVar[int]
    HITS_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    LAST_TIME_FIELD_NUMBER: _ClassVar[int]
    LOADING_FIELD_NUMBER: _ClassVar[int]
    MISSES_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    TRACING_FIELD_NUMBER: _ClassVar[int]
    TUNING_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    bypasses: int
    compiling: _duration_pb2.Duration
    directory: str
    duration: _duration_pb2.Duration
    has_compiled: bool
    hits: int
    host: str
    id: str
    label: str
    last_time: _timestamp_pb2.Timestamp
    loading: _duration_pb2.Duration
    misses: int
    saved: _duration_pb2.Duration
    start_time: _timestamp_pb2.Timestamp
    tracing: _duration_pb2.Duration
    tuning: _duration_pb2.Duration
    user: str
    waiting: _duration_pb2.Duration
    waits: int
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., host: _Optional[str] = ..., directory: _Optional[str] = ..., user: _Optional[str] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., last_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., hits: _Optional[int] = ..., misses: _Optional[int] = ..., waits: _Optional[int] = ..., bypasses: _Optional[int] = ..., saved: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., duration: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., compiling: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., tuning: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., tracing: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., loading: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., waiting: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., has_compiled: bool = ...) -> None: ...

class RunReport(_message.Message):
    __slots__ = ["advice", "causes", "is_partial", "lanes", "names", "previous", "processes", "run"]
    class Lane(_message.Message):
        __slots__ = ["activities", "lengths", "names", "process", "starts"]
        ACTIVITIES_FIELD_NUMBER: _ClassVar[int]
        LENGTHS_FIELD_NUMBER: _ClassVar[int]
        NAMES_FIELD_NUMBER: _ClassVar[int]
        PROCESS_FIELD_NUMBER: _ClassVar[int]
        STARTS_FIELD_NUMBER: _ClassVar[int]
        activities: _containers.RepeatedScalarFieldContainer[_cache_pb2.Activity]
        lengths: _containers.RepeatedScalarFieldContainer[int]
        names: _containers.RepeatedScalarFieldContainer[int]
        process: str
        starts: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, process: _Optional[str] = ..., activities: _Optional[_Iterable[_Union[_cache_pb2.Activity, str]]] = ..., starts: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ..., names: _Optional[_Iterable[int]] = ...) -> None: ...
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    CAUSES_FIELD_NUMBER: _ClassVar[int]
    IS_PARTIAL_FIELD_NUMBER: _ClassVar[int]
    LANES_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    advice: _containers.RepeatedScalarFieldContainer[str]
    causes: _containers.RepeatedCompositeFieldContainer[Cause]
    is_partial: bool
    lanes: _containers.RepeatedCompositeFieldContainer[RunReport.Lane]
    names: _containers.RepeatedScalarFieldContainer[str]
    previous: Run
    processes: int
    run: Run
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ..., previous: _Optional[_Union[Run, _Mapping]] = ..., causes: _Optional[_Iterable[_Union[Cause, _Mapping]]] = ..., advice: _Optional[_Iterable[str]] = ..., processes: _Optional[int] = ..., is_partial: bool = ..., lanes: _Optional[_Iterable[_Union[RunReport.Lane, _Mapping]]] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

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
    GPU: SummarizeRequest.Dimension
    GROUP_BY_FIELD_NUMBER: _ClassVar[int]
    KIND: SummarizeRequest.Dimension
    LABEL: SummarizeRequest.Dimension
    NAMESPACE: SummarizeRequest.Dimension
    RANK: SummarizeRequest.Dimension
    TORCH: SummarizeRequest.Dimension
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

from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

ACTIVITY_UNSPECIFIED: Activity
COMPILING: Activity
DESCRIPTOR: _descriptor.FileDescriptor
LOADING: Activity
TRACING: Activity
TUNING: Activity
WAITING: Activity

class BatchGetRequest(_message.Message):
    __slots__ = ["requests"]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[GetRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[GetRequest, _Mapping]]] = ...) -> None: ...

class BatchGetResponse(_message.Message):
    __slots__ = ["results"]
    class Result(_message.Message):
        __slots__ = ["code", "message", "value"]
        CODE_FIELD_NUMBER: _ClassVar[int]
        MESSAGE_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        code: int
        message: str
        value: GetResponse
        def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., value: _Optional[_Union[GetResponse, _Mapping]] = ...) -> None: ...
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[BatchGetResponse.Result]
    def __init__(self, results: _Optional[_Iterable[_Union[BatchGetResponse.Result, _Mapping]]] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ["codec", "data"]
    class Codec(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    CODEC_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    RAW: Chunk.Codec
    ZSTD: Chunk.Codec
    codec: Chunk.Codec
    data: bytes
    def __init__(self, codec: _Optional[_Union[Chunk.Codec, str]] = ..., data: _Optional[bytes] = ...) -> None: ...

class DeleteRequest(_message.Message):
    __slots__ = ["key", "remote"]
    KEY_FIELD_NUMBER: _ClassVar[int]
    REMOTE_FIELD_NUMBER: _ClassVar[int]
    key: Key
    remote: bool
    def __init__(self, key: _Optional[_Union[Key, _Mapping]] = ..., remote: bool = ...) -> None: ...

class DeleteResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ["key"]
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: Key
    def __init__(self, key: _Optional[_Union[Key, _Mapping]] = ...) -> None: ...

class Entry(_message.Message):
    __slots__ = ["checksum", "cost", "create_time", "expire_time", "fields", "files", "hits", "key", "labels", "pinned", "size", "stored_size", "use_time", "writer"]
    class FieldsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_TIME_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    HITS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    STORED_SIZE_FIELD_NUMBER: _ClassVar[int]
    USE_TIME_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    checksum: int
    cost: _duration_pb2.Duration
    create_time: _timestamp_pb2.Timestamp
    expire_time: _timestamp_pb2.Timestamp
    fields: _containers.ScalarMap[str, str]
    files: _containers.RepeatedCompositeFieldContainer[File]
    hits: int
    key: Key
    labels: _containers.RepeatedScalarFieldContainer[str]
    pinned: bool
    size: int
    stored_size: int
    use_time: _timestamp_pb2.Timestamp
    writer: str
    def __init__(self, key: _Optional[_Union[Key, _Mapping]] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., size: _Optional[int] = ..., stored_size: _Optional[int] = ..., checksum: _Optional[int] = ..., writer: _Optional[str] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., use_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., expire_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., hits: _Optional[int] = ..., cost: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., pinned: bool = ..., fields: _Optional[_Mapping[str, str]] = ..., labels: _Optional[_Iterable[str]] = ...) -> None: ...

class File(_message.Message):
    __slots__ = ["path", "size", "type"]
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    DIRECTORY: File.Type
    EXECUTABLE: File.Type
    PATH_FIELD_NUMBER: _ClassVar[int]
    REGULAR: File.Type
    SIZE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    path: str
    size: int
    type: File.Type
    def __init__(self, path: _Optional[str] = ..., size: _Optional[int] = ..., type: _Optional[_Union[File.Type, str]] = ...) -> None: ...

class Filter(_message.Message):
    __slots__ = ["config_hash", "kind", "label", "name_prefix", "namespace", "rank", "shared", "unused_for"]
    CONFIG_HASH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_PREFIX_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    UNUSED_FOR_FIELD_NUMBER: _ClassVar[int]
    config_hash: str
    kind: str
    label: str
    name_prefix: str
    namespace: str
    rank: int
    shared: bool
    unused_for: _duration_pb2.Duration
    def __init__(self, namespace: _Optional[str] = ..., config_hash: _Optional[str] = ..., rank: _Optional[int] = ..., shared: bool = ..., kind: _Optional[str] = ..., name_prefix: _Optional[str] = ..., unused_for: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., label: _Optional[str] = ...) -> None: ...

class GetRequest(_message.Message):
    __slots__ = ["accept_zstd", "fields", "key", "or_shared", "peek", "read_namespaces", "reports_saving", "speculative"]
    class FieldsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ACCEPT_ZSTD_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    OR_SHARED_FIELD_NUMBER: _ClassVar[int]
    PEEK_FIELD_NUMBER: _ClassVar[int]
    READ_NAMESPACES_FIELD_NUMBER: _ClassVar[int]
    REPORTS_SAVING_FIELD_NUMBER: _ClassVar[int]
    SPECULATIVE_FIELD_NUMBER: _ClassVar[int]
    accept_zstd: bool
    fields: _containers.ScalarMap[str, str]
    key: Key
    or_shared: bool
    peek: bool
    read_namespaces: _containers.RepeatedScalarFieldContainer[str]
    reports_saving: bool
    speculative: bool
    def __init__(self, key: _Optional[_Union[Key, _Mapping]] = ..., read_namespaces: _Optional[_Iterable[str]] = ..., or_shared: bool = ..., accept_zstd: bool = ..., fields: _Optional[_Mapping[str, str]] = ..., peek: bool = ..., reports_saving: bool = ..., speculative: bool = ...) -> None: ...

class GetResponse(_message.Message):
    __slots__ = ["chunks", "entry"]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    chunks: _containers.RepeatedCompositeFieldContainer[Chunk]
    entry: Entry
    def __init__(self, entry: _Optional[_Union[Entry, _Mapping]] = ..., chunks: _Optional[_Iterable[_Union[Chunk, _Mapping]]] = ...) -> None: ...

class Key(_message.Message):
    __slots__ = ["config_hash", "kind", "name", "namespace", "rank"]
    CONFIG_HASH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    config_hash: str
    kind: str
    name: str
    namespace: str
    rank: int
    def __init__(self, namespace: _Optional[str] = ..., config_hash: _Optional[str] = ..., rank: _Optional[int] = ..., kind: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class LeaseEvent(_message.Message):
    __slots__ = ["detail", "state"]
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    DECLINED: LeaseEvent.State
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    GRANTED: LeaseEvent.State
    READY: LeaseEvent.State
    STATE_FIELD_NUMBER: _ClassVar[int]
    STATE_UNSPECIFIED: LeaseEvent.State
    WAITING: LeaseEvent.State
    detail: str
    state: LeaseEvent.State
    def __init__(self, state: _Optional[_Union[LeaseEvent.State, str]] = ..., detail: _Optional[str] = ...) -> None: ...

class LeaseRequest(_message.Message):
    __slots__ = ["held_for", "lookup", "max_wait", "process", "resumable", "unusable_checksum", "was_waiting"]
    HELD_FOR_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_FIELD_NUMBER: _ClassVar[int]
    MAX_WAIT_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    RESUMABLE_FIELD_NUMBER: _ClassVar[int]
    UNUSABLE_CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    WAS_WAITING_FIELD_NUMBER: _ClassVar[int]
    held_for: _duration_pb2.Duration
    lookup: GetRequest
    max_wait: _duration_pb2.Duration
    process: str
    resumable: bool
    unusable_checksum: int
    was_waiting: bool
    def __init__(self, lookup: _Optional[_Union[GetRequest, _Mapping]] = ..., process: _Optional[str] = ..., max_wait: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., unusable_checksum: _Optional[int] = ..., resumable: bool = ..., held_for: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., was_waiting: bool = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ["filter", "page_size", "page_token"]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    filter: Filter
    page_size: int
    page_token: str
    def __init__(self, filter: _Optional[_Union[Filter, _Mapping]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListResponse(_message.Message):
    __slots__ = ["entries", "next_page_token"]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Entry]
    next_page_token: str
    def __init__(self, entries: _Optional[_Iterable[_Union[Entry, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class Process(_message.Message):
    __slots__ = ["is_scheduled", "lacks_bytecode", "name", "pid", "saved_earlier", "start_time"]
    IS_SCHEDULED_FIELD_NUMBER: _ClassVar[int]
    LACKS_BYTECODE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    SAVED_EARLIER_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    is_scheduled: bool
    lacks_bytecode: bool
    name: str
    pid: int
    saved_earlier: _duration_pb2.Duration
    start_time: _timestamp_pb2.Timestamp
    def __init__(self, pid: _Optional[int] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., name: _Optional[str] = ..., saved_earlier: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., is_scheduled: bool = ..., lacks_bytecode: bool = ...) -> None: ...

class PutHeader(_message.Message):
    __slots__ = ["cost", "fields", "files", "key", "labels", "lifetime", "max_variants", "pinned"]
    class FieldsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    COST_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LIFETIME_FIELD_NUMBER: _ClassVar[int]
    MAX_VARIANTS_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    cost: _duration_pb2.Duration
    fields: _containers.ScalarMap[str, str]
    files: _containers.RepeatedCompositeFieldContainer[File]
    key: Key
    labels: _containers.RepeatedScalarFieldContainer[str]
    lifetime: _duration_pb2.Duration
    max_variants: int
    pinned: bool
    def __init__(self, key: _Optional[_Union[Key, _Mapping]] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., cost: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., fields: _Optional[_Mapping[str, str]] = ..., max_variants: _Optional[int] = ..., lifetime: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., pinned: bool = ..., labels: _Optional[_Iterable[str]] = ...) -> None: ...

class PutRequest(_message.Message):
    __slots__ = ["data", "header"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    header: PutHeader
    def __init__(self, header: _Optional[_Union[PutHeader, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class ReportRequest(_message.Message):
    __slots__ = ["namespace", "outcomes", "process", "spans"]
    class Outcome(_message.Message):
        __slots__ = ["bypass", "key", "local_hit", "rejection", "remedy", "saved"]
        BYPASS_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        LOCAL_HIT_FIELD_NUMBER: _ClassVar[int]
        REJECTION_FIELD_NUMBER: _ClassVar[int]
        REMEDY_FIELD_NUMBER: _ClassVar[int]
        SAVED_FIELD_NUMBER: _ClassVar[int]
        bypass: str
        key: Key
        local_hit: GetRequest
        rejection: str
        remedy: str
        saved: _duration_pb2.Duration
        def __init__(self, key: _Optional[_Union[Key, _Mapping]] = ..., saved: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., rejection: _Optional[str] = ..., bypass: _Optional[str] = ..., local_hit: _Optional[_Union[GetRequest, _Mapping]] = ..., remedy: _Optional[str] = ...) -> None: ...
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    outcomes: _containers.RepeatedCompositeFieldContainer[ReportRequest.Outcome]
    process: Process
    spans: _containers.RepeatedCompositeFieldContainer[Span]
    def __init__(self, outcomes: _Optional[_Iterable[_Union[ReportRequest.Outcome, _Mapping]]] = ..., namespace: _Optional[str] = ..., process: _Optional[_Union[Process, _Mapping]] = ..., spans: _Optional[_Iterable[_Union[Span, _Mapping]]] = ...) -> None: ...

class ReportResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class RunIdentity(_message.Message):
    __slots__ = ["directory", "host", "id", "label"]
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    directory: str
    host: str
    id: str
    label: str
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., host: _Optional[str] = ..., directory: _Optional[str] = ...) -> None: ...

class Span(_message.Message):
    __slots__ = ["activity", "duration", "group", "holder", "key", "location", "start_time", "subject"]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    DURATION_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    activity: Activity
    duration: _duration_pb2.Duration
    group: str
    holder: str
    key: Key
    location: str
    start_time: _timestamp_pb2.Timestamp
    subject: str
    def __init__(self, activity: _Optional[_Union[Activity, str]] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., duration: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., key: _Optional[_Union[Key, _Mapping]] = ..., subject: _Optional[str] = ..., location: _Optional[str] = ..., group: _Optional[str] = ..., holder: _Optional[str] = ...) -> None: ...

class Activity(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

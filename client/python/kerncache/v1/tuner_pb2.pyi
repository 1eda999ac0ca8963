from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class BatchTuneRequest(_message.Message):
    __slots__ = ["requests", "stored_only"]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    STORED_ONLY_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[TuneRequest]
    stored_only: bool
    def __init__(self, requests: _Optional[_Iterable[_Union[TuneRequest, _Mapping]]] = ..., stored_only: bool = ...) -> None: ...

class BatchTuneResponse(_message.Message):
    __slots__ = ["code", "event", "message"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    event: TuneEvent
    message: str
    def __init__(self, event: _Optional[_Union[TuneEvent, _Mapping]] = ..., code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class CancelJobRequest(_message.Message):
    __slots__ = ["id"]
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class CancelJobResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Config(_message.Message):
    __slots__ = ["block_k", "block_m", "block_n", "cluster_k", "cluster_m", "cluster_n", "family", "group_m", "num_stages", "num_warps", "ping_pong", "split_k", "swap_operands"]
    class Family(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    BLOCK_K_FIELD_NUMBER: _ClassVar[int]
    BLOCK_M_FIELD_NUMBER: _ClassVar[int]
    BLOCK_N_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_K_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_M_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_N_FIELD_NUMBER: _ClassVar[int]
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    FP8: Config.Family
    FUSED: Config.Family
    GROUPED: Config.Family
    GROUP_M_FIELD_NUMBER: _ClassVar[int]
    MMA: Config.Family
    NUM_STAGES_FIELD_NUMBER: _ClassVar[int]
    NUM_WARPS_FIELD_NUMBER: _ClassVar[int]
    PING_PONG_FIELD_NUMBER: _ClassVar[int]
    SPLIT_K_FIELD_NUMBER: _ClassVar[int]
    SWAP_OPERANDS_FIELD_NUMBER: _ClassVar[int]
    WGMMA: Config.Family
    block_k: int
    block_m: int
    block_n: int
    cluster_k: int
    cluster_m: int
    cluster_n: int
    family: Config.Family
    group_m: int
    num_stages: int
    num_warps: int
    ping_pong: bool
    split_k: int
    swap_operands: bool
    def __init__(self, family: _Optional[_Union[Config.Family, str]] = ..., block_m: _Optional[int] = ..., block_n: _Optional[int] = ..., block_k: _Optional[int] = ..., group_m: _Optional[int] = ..., num_warps: _Optional[int] = ..., num_stages: _Optional[int] = ..., split_k: _Optional[int] = ..., cluster_m: _Optional[int] = ..., cluster_n: _Optional[int] = ..., cluster_k: _Optional[int] = ..., swap_operands: bool = ..., ping_pong: bool = ...) -> None: ...

class Conv2dWeightGrad(_message.Message):
    __slots__ = ["batch", "channels_last", "dilation", "filter", "in_channels", "input", "out_channels", "padding", "stride"]
    class Size(_message.Message):
        __slots__ = ["height", "width"]
        HEIGHT_FIELD_NUMBER: _ClassVar[int]
        WIDTH_FIELD_NUMBER: _ClassVar[int]
        height: int
        width: int
        def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ...) -> None: ...
    BATCH_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_LAST_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    IN_CHANNELS_FIELD_NUMBER: _ClassVar[int]
    OUT_CHANNELS_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    batch: int
    channels_last: bool
    dilation: Conv2dWeightGrad.Size
    filter: Conv2dWeightGrad.Size
    in_channels: int
    input: Conv2dWeightGrad.Size
    out_channels: int
    padding: Conv2dWeightGrad.Size
    stride: Conv2dWeightGrad.Size
    def __init__(self, batch: _Optional[int] = ..., in_channels: _Optional[int] = ..., out_channels: _Optional[int] = ..., input: _Optional[_Union[Conv2dWeightGrad.Size, _Mapping]] = ..., filter: _Optional[_Union[Conv2dWeightGrad.Size, _Mapping]] = ..., stride: _Optional[_Union[Conv2dWeightGrad.Size, _Mapping]] = ..., padding: _Optional[_Union[Conv2dWeightGrad.Size, _Mapping]] = ..., dilation: _Optional[_Union[Conv2dWeightGrad.Size, _Mapping]] = ..., channels_last: bool = ...) -> None: ...

class EpilogueStep(_message.Message):
    __slots__ = ["constant", "operands", "operation"]
    class Operation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    ADD: EpilogueStep.Operation
    CONSTANT: EpilogueStep.Operation
    CONSTANT_FIELD_NUMBER: _ClassVar[int]
    DIVIDE: EpilogueStep.Operation
    ERF: EpilogueStep.Operation
    EXP: EpilogueStep.Operation
    IF_POSITIVE: EpilogueStep.Operation
    LOAD_COLUMN: EpilogueStep.Operation
    LOAD_ROW: EpilogueStep.Operation
    LOAD_TILE: EpilogueStep.Operation
    MAXIMUM: EpilogueStep.Operation
    MULTIPLY: EpilogueStep.Operation
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    OPERATION_UNSPECIFIED: EpilogueStep.Operation
    ROUND: EpilogueStep.Operation
    SIGMOID: EpilogueStep.Operation
    STORE: EpilogueStep.Operation
    STORE_COLUMN_SUMS: EpilogueStep.Operation
    SUBTRACT: EpilogueStep.Operation
    TANH: EpilogueStep.Operation
    constant: float
    operands: _containers.RepeatedScalarFieldContainer[int]
    operation: EpilogueStep.Operation
    def __init__(self, operation: _Optional[_Union[EpilogueStep.Operation, str]] = ..., operands: _Optional[_Iterable[int]] = ..., constant: _Optional[float] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ["candidates", "create_time", "done", "gpu_index", "id", "problem", "state", "user", "waits_for_idle_gpu"]
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    GPU_INDEX_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    QUEUED: Job.State
    RACING: Job.State
    SEARCHING: Job.State
    STATE_FIELD_NUMBER: _ClassVar[int]
    STATE_UNSPECIFIED: Job.State
    USER_FIELD_NUMBER: _ClassVar[int]
    WAITS_FOR_IDLE_GPU_FIELD_NUMBER: _ClassVar[int]
    candidates: int
    create_time: _timestamp_pb2.Timestamp
    done: int
    gpu_index: int
    id: int
    problem: Problem
    state: Job.State
    user: str
    waits_for_idle_gpu: bool
    def __init__(self, id: _Optional[int] = ..., problem: _Optional[_Union[Problem, _Mapping]] = ..., user: _Optional[str] = ..., state: _Optional[_Union[Job.State, str]] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., gpu_index: _Optional[int] = ..., done: _Optional[int] = ..., candidates: _Optional[int] = ..., waits_for_idle_gpu: bool = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ["gpus", "jobs", "unavailable_reason"]
    class Gpu(_message.Message):
        __slots__ = ["busy", "index", "model", "pci_bus_id", "unavailable_reason"]
        BUSY_FIELD_NUMBER: _ClassVar[int]
        INDEX_FIELD_NUMBER: _ClassVar[int]
        MODEL_FIELD_NUMBER: _ClassVar[int]
        PCI_BUS_ID_FIELD_NUMBER: _ClassVar[int]
        UNAVAILABLE_REASON_FIELD_NUMBER: _ClassVar[int]
        busy: bool
        index: int
        model: str
        pci_bus_id: str
        unavailable_reason: str
        def __init__(self, index: _Optional[int] = ..., model: _Optional[str] = ..., busy: bool = ..., pci_bus_id: _Optional[str] = ..., unavailable_reason: _Optional[str] = ...) -> None: ...
    GPUS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    UNAVAILABLE_REASON_FIELD_NUMBER: _ClassVar[int]
    gpus: _containers.RepeatedCompositeFieldContainer[ListJobsResponse.Gpu]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    unavailable_reason: str
    def __init__(self, gpus: _Optional[_Iterable[_Union[ListJobsResponse.Gpu, _Mapping]]] = ..., unavailable_reason: _Optional[str] = ..., jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ...) -> None: ...

class Matmul(_message.Message):
    __slots__ = ["a", "activation", "b", "batch", "bias", "epilogue", "fp8", "k", "k_groups", "least_k", "least_m", "m", "m_groups", "n"]
    class Activation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class Fp8(_message.Message):
        __slots__ = ["a_scales", "b_dtype", "b_scales", "fast_accumulation", "output_dtype", "scaling"]
        class Scaling(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = []
        A_SCALES_FIELD_NUMBER: _ClassVar[int]
        BLOCK: Matmul.Fp8.Scaling
        B_DTYPE_FIELD_NUMBER: _ClassVar[int]
        B_SCALES_FIELD_NUMBER: _ClassVar[int]
        FAST_ACCUMULATION_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
        ROW: Matmul.Fp8.Scaling
        SCALING_FIELD_NUMBER: _ClassVar[int]
        TENSOR: Matmul.Fp8.Scaling
        a_scales: Matmul.Operand
        b_dtype: Problem.DataType
        b_scales: Matmul.Operand
        fast_accumulation: bool
        output_dtype: Problem.DataType
        scaling: Matmul.Fp8.Scaling
        def __init__(self, scaling: _Optional[_Union[Matmul.Fp8.Scaling, str]] = ..., a_scales: _Optional[_Union[Matmul.Operand, _Mapping]] = ..., b_scales: _Optional[_Union[Matmul.Operand, _Mapping]] = ..., b_dtype: _Optional[_Union[Problem.DataType, str]] = ..., output_dtype: _Optional[_Union[Problem.DataType, str]] = ..., fast_accumulation: bool = ...) -> None: ...
    class Operand(_message.Message):
        __slots__ = ["batch_stride", "column_stride", "misaligned", "row_stride"]
        BATCH_STRIDE_FIELD_NUMBER: _ClassVar[int]
        COLUMN_STRIDE_FIELD_NUMBER: _ClassVar[int]
        MISALIGNED_FIELD_NUMBER: _ClassVar[int]
        ROW_STRIDE_FIELD_NUMBER: _ClassVar[int]
        batch_stride: int
        column_stride: int
        misaligned: bool
        row_stride: int
        def __init__(self, row_stride: _Optional[int] = ..., column_stride: _Optional[int] = ..., batch_stride: _Optional[int] = ..., misaligned: bool = ...) -> None: ...
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    EPILOGUE_FIELD_NUMBER: _ClassVar[int]
    FP8_FIELD_NUMBER: _ClassVar[int]
    GELU: Matmul.Activation
    GELU_TANH: Matmul.Activation
    K_FIELD_NUMBER: _ClassVar[int]
    K_GROUPS_FIELD_NUMBER: _ClassVar[int]
    LEAST_K_FIELD_NUMBER: _ClassVar[int]
    LEAST_M_FIELD_NUMBER: _ClassVar[int]
    M_FIELD_NUMBER: _ClassVar[int]
    M_GROUPS_FIELD_NUMBER: _ClassVar[int]
    NONE: Matmul.Activation
    N_FIELD_NUMBER: _ClassVar[int]
    RELU: Matmul.Activation
    SILU: Matmul.Activation
    a: Matmul.Operand
    activation: Matmul.Activation
    b: Matmul.Operand
    batch: int
    bias: bool
    epilogue: _containers.RepeatedCompositeFieldContainer[EpilogueStep]
    fp8: Matmul.Fp8
    k: int
    k_groups: int
    least_k: int
    least_m: int
    m: int
    m_groups: int
    n: int
    def __init__(self, m: _Optional[int] = ..., n: _Optional[int] = ..., k: _Optional[int] = ..., batch: _Optional[int] = ..., a: _Optional[_Union[Matmul.Operand, _Mapping]] = ..., b: _Optional[_Union[Matmul.Operand, _Mapping]] = ..., bias: bool = ..., activation: _Optional[_Union[Matmul.Activation, str]] = ..., least_m: _Optional[int] = ..., least_k: _Optional[int] = ..., fp8: _Optional[_Union[Matmul.Fp8, _Mapping]] = ..., m_groups: _Optional[int] = ..., k_groups: _Optional[int] = ..., epilogue: _Optional[_Iterable[_Union[EpilogueStep, _Mapping]]] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ["prefer_cublas", "problem", "requirements", "steps", "version"]
    class Buffer(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class Formula(_message.Message):
        __slots__ = ["addend", "divisor", "limit", "multiplier"]
        ADDEND_FIELD_NUMBER: _ClassVar[int]
        DIVISOR_FIELD_NUMBER: _ClassVar[int]
        LIMIT_FIELD_NUMBER: _ClassVar[int]
        MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
        addend: int
        divisor: int
        limit: int
        multiplier: int
        def __init__(self, divisor: _Optional[int] = ..., multiplier: _Optional[int] = ..., addend: _Optional[int] = ..., limit: _Optional[int] = ...) -> None: ...
    class Patch(_message.Message):
        __slots__ = ["argument_offset", "buffer", "buffer_offset", "tensor_map"]
        ARGUMENT_OFFSET_FIELD_NUMBER: _ClassVar[int]
        BUFFER_FIELD_NUMBER: _ClassVar[int]
        BUFFER_OFFSET_FIELD_NUMBER: _ClassVar[int]
        TENSOR_MAP_FIELD_NUMBER: _ClassVar[int]
        argument_offset: int
        buffer: Plan.Buffer
        buffer_offset: int
        tensor_map: Plan.TensorMap
        def __init__(self, argument_offset: _Optional[int] = ..., buffer: _Optional[_Union[Plan.Buffer, str]] = ..., buffer_offset: _Optional[int] = ..., tensor_map: _Optional[_Union[Plan.TensorMap, _Mapping]] = ...) -> None: ...
    class Requirement(_message.Message):
        __slots__ = ["alignment", "buffer", "open_size", "size"]
        ALIGNMENT_FIELD_NUMBER: _ClassVar[int]
        BUFFER_FIELD_NUMBER: _ClassVar[int]
        OPEN_SIZE_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        alignment: int
        buffer: Plan.Buffer
        open_size: Plan.Formula
        size: int
        def __init__(self, buffer: _Optional[_Union[Plan.Buffer, str]] = ..., size: _Optional[int] = ..., alignment: _Optional[int] = ..., open_size: _Optional[_Union[Plan.Formula, _Mapping]] = ...) -> None: ...
    class Step(_message.Message):
        __slots__ = ["argument", "block", "cluster", "cubin", "early_start", "entry_point", "grid", "open_grid", "open_words", "patches", "shared_memory"]
        ARGUMENT_FIELD_NUMBER: _ClassVar[int]
        BLOCK_FIELD_NUMBER: _ClassVar[int]
        CLUSTER_FIELD_NUMBER: _ClassVar[int]
        CUBIN_FIELD_NUMBER: _ClassVar[int]
        EARLY_START_FIELD_NUMBER: _ClassVar[int]
        ENTRY_POINT_FIELD_NUMBER: _ClassVar[int]
        GRID_FIELD_NUMBER: _ClassVar[int]
        OPEN_GRID_FIELD_NUMBER: _ClassVar[int]
        OPEN_WORDS_FIELD_NUMBER: _ClassVar[int]
        PATCHES_FIELD_NUMBER: _ClassVar[int]
        SHARED_MEMORY_FIELD_NUMBER: _ClassVar[int]
        argument: bytes
        block: int
        cluster: int
        cubin: bytes
        early_start: bool
        entry_point: str
        grid: int
        open_grid: Plan.Formula
        open_words: _containers.RepeatedCompositeFieldContainer[Plan.Word]
        patches: _containers.RepeatedCompositeFieldContainer[Plan.Patch]
        shared_memory: int
        def __init__(self, cubin: _Optional[bytes] = ..., entry_point: _Optional[str] = ..., grid: _Optional[int] = ..., block: _Optional[int] = ..., cluster: _Optional[int] = ..., shared_memory: _Optional[int] = ..., early_start: bool = ..., argument: _Optional[bytes] = ..., patches: _Optional[_Iterable[_Union[Plan.Patch, _Mapping]]] = ..., open_grid: _Optional[_Union[Plan.Formula, _Mapping]] = ..., open_words: _Optional[_Iterable[_Union[Plan.Word, _Mapping]]] = ...) -> None: ...
    class TensorMap(_message.Message):
        __slots__ = ["box", "data_type", "im2col", "l2_promotion", "open_box", "open_size", "sizes", "strides", "swizzle"]
        class Im2col(_message.Message):
            __slots__ = ["element_strides", "lower_corner", "upper_corner"]
            ELEMENT_STRIDES_FIELD_NUMBER: _ClassVar[int]
            LOWER_CORNER_FIELD_NUMBER: _ClassVar[int]
            UPPER_CORNER_FIELD_NUMBER: _ClassVar[int]
            element_strides: _containers.RepeatedScalarFieldContainer[int]
            lower_corner: _containers.RepeatedScalarFieldContainer[int]
            upper_corner: _containers.RepeatedScalarFieldContainer[int]
            def __init__(self, lower_corner: _Optional[_Iterable[int]] = ..., upper_corner: _Optional[_Iterable[int]] = ..., element_strides: _Optional[_Iterable[int]] = ...) -> None: ...
        BOX_FIELD_NUMBER: _ClassVar[int]
        DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
        IM2COL_FIELD_NUMBER: _ClassVar[int]
        L2_PROMOTION_FIELD_NUMBER: _ClassVar[int]
        OPEN_BOX_FIELD_NUMBER: _ClassVar[int]
        OPEN_SIZE_FIELD_NUMBER: _ClassVar[int]
        SIZES_FIELD_NUMBER: _ClassVar[int]
        STRIDES_FIELD_NUMBER: _ClassVar[int]
        SWIZZLE_FIELD_NUMBER: _ClassVar[int]
        box: _containers.RepeatedScalarFieldContainer[int]
        data_type: int
        im2col: Plan.TensorMap.Im2col
        l2_promotion: int
        open_box: Plan.Formula
        open_size: Plan.Formula
        sizes: _containers.RepeatedScalarFieldContainer[int]
        strides: _containers.RepeatedScalarFieldContainer[int]
        swizzle: int
        def __init__(self, data_type: _Optional[int] = ..., sizes: _Optional[_Iterable[int]] = ..., strides: _Optional[_Iterable[int]] = ..., box: _Optional[_Iterable[int]] = ..., swizzle: _Optional[int] = ..., l2_promotion: _Optional[int] = ..., im2col: _Optional[_Union[Plan.TensorMap.Im2col, _Mapping]] = ..., open_size: _Optional[_Union[Plan.Formula, _Mapping]] = ..., open_box: _Optional[_Union[Plan.Formula, _Mapping]] = ...) -> None: ...
    class Word(_message.Message):
        __slots__ = ["argument_offset", "value"]
        ARGUMENT_OFFSET_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        argument_offset: int
        value: Plan.Formula
        def __init__(self, argument_offset: _Optional[int] = ..., value: _Optional[_Union[Plan.Formula, _Mapping]] = ...) -> None: ...
    A: Plan.Buffer
    A_SCALES: Plan.Buffer
    B: Plan.Buffer
    BIAS: Plan.Buffer
    BUFFER_UNSPECIFIED: Plan.Buffer
    B_SCALES: Plan.Buffer
    COLUMN_SUMS: Plan.Buffer
    INPUT_1: Plan.Buffer
    INPUT_2: Plan.Buffer
    INPUT_3: Plan.Buffer
    OFFSETS: Plan.Buffer
    OUTPUT: Plan.Buffer
    OUTPUT_2: Plan.Buffer
    OUTPUT_3: Plan.Buffer
    PREFER_CUBLAS_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    REQUIREMENTS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE: Plan.Buffer
    prefer_cublas: bool
    problem: Problem
    requirements: _containers.RepeatedCompositeFieldContainer[Plan.Requirement]
    steps: _containers.RepeatedCompositeFieldContainer[Plan.Step]
    version: int
    def __init__(self, version: _Optional[int] = ..., problem: _Optional[_Union[Problem, _Mapping]] = ..., requirements: _Optional[_Iterable[_Union[Plan.Requirement, _Mapping]]] = ..., steps: _Optional[_Iterable[_Union[Plan.Step, _Mapping]]] = ..., prefer_cublas: bool = ...) -> None: ...

class Problem(_message.Message):
    __slots__ = ["allow_reduced_precision_reduction", "allow_tf32", "conv2d_weight_grad", "dtype", "matmul"]
    class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    ALLOW_REDUCED_PRECISION_REDUCTION_FIELD_NUMBER: _ClassVar[int]
    ALLOW_TF32_FIELD_NUMBER: _ClassVar[int]
    BF16: Problem.DataType
    CONV2D_WEIGHT_GRAD_FIELD_NUMBER: _ClassVar[int]
    DATA_TYPE_UNSPECIFIED: Problem.DataType
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    E4M3: Problem.DataType
    E5M2: Problem.DataType
    FP16: Problem.DataType
    FP32: Problem.DataType
    MATMUL_FIELD_NUMBER: _ClassVar[int]
    allow_reduced_precision_reduction: bool
    allow_tf32: bool
    conv2d_weight_grad: Conv2dWeightGrad
    dtype: Problem.DataType
    matmul: Matmul
    def __init__(self, dtype: _Optional[_Union[Problem.DataType, str]] = ..., allow_tf32: bool = ..., allow_reduced_precision_reduction: bool = ..., matmul: _Optional[_Union[Matmul, _Mapping]] = ..., conv2d_weight_grad: _Optional[_Union[Conv2dWeightGrad, _Mapping]] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ["config", "finalist", "microseconds", "skip_reason"]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    FINALIST_FIELD_NUMBER: _ClassVar[int]
    MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    SKIP_REASON_FIELD_NUMBER: _ClassVar[int]
    config: Config
    finalist: bool
    microseconds: float
    skip_reason: str
    def __init__(self, config: _Optional[_Union[Config, _Mapping]] = ..., microseconds: _Optional[float] = ..., finalist: bool = ..., skip_reason: _Optional[str] = ...) -> None: ...

class TuneEvent(_message.Message):
    __slots__ = ["hit", "job", "result"]
    HIT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    hit: bool
    job: Job
    result: TuneResult
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., result: _Optional[_Union[TuneResult, _Mapping]] = ..., hit: bool = ...) -> None: ...

class TuneRequest(_message.Message):
    __slots__ = ["configs", "gpu_model", "no_wait", "problem", "refine", "visible_gpus"]
    CONFIGS_FIELD_NUMBER: _ClassVar[int]
    GPU_MODEL_FIELD_NUMBER: _ClassVar[int]
    NO_WAIT_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    REFINE_FIELD_NUMBER: _ClassVar[int]
    VISIBLE_GPUS_FIELD_NUMBER: _ClassVar[int]
    configs: _containers.RepeatedCompositeFieldContainer[Config]
    gpu_model: str
    no_wait: bool
    problem: Problem
    refine: bool
    visible_gpus: str
    def __init__(self, problem: _Optional[_Union[Problem, _Mapping]] = ..., gpu_model: _Optional[str] = ..., configs: _Optional[_Iterable[_Union[Config, _Mapping]]] = ..., refine: bool = ..., no_wait: bool = ..., visible_gpus: _Optional[str] = ...) -> None: ...

class TuneResult(_message.Message):
    __slots__ = ["chained_plan", "compiled", "cublas_microseconds", "disturbed", "gpu_model", "measured", "plan", "timings", "tuning_time", "wins_by_host_time"]
    CHAINED_PLAN_FIELD_NUMBER: _ClassVar[int]
    COMPILED_FIELD_NUMBER: _ClassVar[int]
    CUBLAS_MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    DISTURBED_FIELD_NUMBER: _ClassVar[int]
    GPU_MODEL_FIELD_NUMBER: _ClassVar[int]
    MEASURED_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    TUNING_TIME_FIELD_NUMBER: _ClassVar[int]
    WINS_BY_HOST_TIME_FIELD_NUMBER: _ClassVar[int]
    chained_plan: Plan
    compiled: int
    cublas_microseconds: float
    disturbed: bool
    gpu_model: str
    measured: int
    plan: Plan
    timings: _containers.RepeatedCompositeFieldContainer[Timing]
    tuning_time: _duration_pb2.Duration
    wins_by_host_time: bool
    def __init__(self, plan: _Optional[_Union[Plan, _Mapping]] = ..., timings: _Optional[_Iterable[_Union[Timing, _Mapping]]] = ..., cublas_microseconds: _Optional[float] = ..., gpu_model: _Optional[str] = ..., tuning_time: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., compiled: _Optional[int] = ..., measured: _Optional[int] = ..., disturbed: bool = ..., chained_plan: _Optional[_Union[Plan, _Mapping]] = ..., wins_by_host_time: bool = ...) -> None: ...

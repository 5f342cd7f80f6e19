"""The keys of the format, by where they stand and by whether they have an effect here."""

from dataclasses import dataclass
from functools import cached_property

from tilewright.formats.loaded import Key
from tilewright.formats.spelling import nearest


@dataclass(frozen=True)
class Section:
    name: str
    honoured: str  # Names, with spaces between them.
    without_counterpart: str = ""

    @cached_property
    def effective(self) -> frozenset[str]:
        return frozenset(self.honoured.split())

    @cached_property
    def known(self) -> frozenset[str]:
        return self.effective | frozenset(self.without_counterpart.split())

    def sort(self, key: object) -> Key:
        name = str(key)
        if name in self.known:
            return Key(name, self.name, "honoured" if name in self.effective else "no_counterpart")
        return Key(name, self.name, "unknown", nearest(name, sorted(self.known)))


class Remarks:
    """All that reading one file has to tell its user."""

    def __init__(self) -> None:
        self.keys: dict[tuple[str, object], Key] = {}
        self.notices: dict[str, None] = {}

    def sort(self, section: Section, *keys: object) -> None:
        for key in keys:
            if (section.name, key) not in self.keys:
                self.keys[section.name, key] = section.sort(key)

    def notice(self, text: str) -> None:
        self.notices[text] = None


# In the order of the older, staged search.
STEPS = (
    *("InitialSolutionParameters", "BenchmarkCommonParameters", "ForkParameters", "BenchmarkForkParameters"),
    *("JoinParameters", "BenchmarkJoinParameters", "BenchmarkFinalParameters"),
)
_FOLDED_STEPS = " ".join(step for step in STEPS if step != "JoinParameters")

TOP = Section(
    "the top level",
    "GlobalParameters BenchmarkProblems",
    "LibraryLogic LibraryClient TestParameters UseCache",
)
FLAT_TOP = Section(
    TOP.name,
    f"{TOP.honoured} ProblemType ProblemSizes {_FOLDED_STEPS}",
    f"{TOP.without_counterpart} JoinParameters CustomKernels",
)
GROUP = Section("a group", _FOLDED_STEPS, "JoinParameters CustomKernels InternalSupportParams")
SIZES = Section("ProblemSizes", "Exact Range", "MinStride Conv")
EXACT = Section(
    "Exact",
    "sizes stridesA stridesB stridesC stridesD",
    "count padStartA padStartB padEndA padEndB padStartC padStartD padEndC padEndD",
)
LIBRARY_LOGIC = Section(
    "LibraryLogic", "", "ScheduleName DeviceNames ArchitectureName SolutionImportanceMin LibraryType"
)
GLOBALS = Section(
    "GlobalParameters",
    """ClientArgs DataInitTypeA DataInitTypeAB DataInitTypeAlpha DataInitTypeB DataInitTypeBeta
    DataInitTypeBias DataInitTypeC DataInitTypeScaleA DataInitTypeScaleAlphaVec DataInitTypeScaleB
    DataInitTypeScaleC DataInitTypeScaleD DataInitValueActivationArgs PrintSolutionRejectionReason""",
    """Architecture AsanBuild AsmDebug Assembler AssemblerPath BenchmarkDataPath BenchmarkProblemsPath
    BoundsCheck BufferOffsetA BufferOffsetB BufferOffsetC BufferOffsetD BuildIdKind CCompiler CEqualD
    CMakeBuildType CMakeCFlags CMakeCXXFlags CSVExportWinner CSVMergeSameProblemID CheckDimOverflow
    ClientExecutionLockPath ClientLogLevel CodeFromFiles CodeObjectVersion ConvolutionVsContraction
    CpuThreads CxxCompiler DataInitSeed DataInitTypeD DataInitTypeE DebugKernel Device DisableAsmComments
    DumpTensors EnableHalf EnableMarker EnqueuesPerSync ExitAfterKernelGen ExitOnFails ExpandRanges
    Experimental FlushCount FlushMemorySize ForceGenerateKernel ForceRedoBenchmarkProblems
    ForceRedoLibraryClient ForceRedoLibraryLogic GenSolTable GenerateSourcesAndExit GranularityThreshold
    HardwareMonitor KeepBuildTmp KernelTime LazyLibraryLoading LegacyComponents LibraryFormat
    LibraryLogicPath LibraryPrintDebug LibraryUpdateComment LibraryUpdateFile LogicFormat MaxDepthU
    MaxEnqueuesPerSync MaxFileName MaxLDS MaxWorkspaceSize MergeFiles MinFlopsPerSync MinKForGSU
    MinimumRequiredVersion NewClient NumBenchmarks NumElementsToValidate NumElementsToValidateWinner
    NumMergedFiles NumWarmups OffloadBundler PerfModelL2ReadBwMul PerfModelL2ReadHits PerfModelL2WriteHits
    PerfModelReadEfficiency PerformanceMetric PinClocks Platform PreciseKernelTime PredictionThreshold
    PrintCodeCommands PrintIndexAssignments PrintLevel PrintTensorA PrintTensorAmaxD PrintTensorB
    PrintTensorBias PrintTensorC PrintTensorD PrintTensorRef PrintWinnersOnly PristineOnGPU
    PruneSparseMode ResumeBenchmarkProblem RocProfCounter RotatingBufferSize RotatingMode RuntimeLanguage
    SaveTemps SeparateArchitectures ShortNames ShowProgressBar SkipSlowSolutionRatio SleepPercent
    SolutionSelectionAlg SortProblems SplitGSU SyncsPerBenchmark UseCompression UseEffLike UseUserArgs
    ValidateWinners ValidationMaxToPrint ValidationPrintValids WavefrontWidth""",
)
# Any of these makes a problem more than a GEMM, so it cannot be passed over.
LACKING = {
    "Gradient": "the backward pass",
    "GroupedGemm": "grouped products",
    "Sparse": "structured sparsity",
    "UseE": "a second output, from before the activation",
    "OutputAmaxD": "the largest result as a second output",
    **dict.fromkeys(("MXBlockA", "MXBlockB"), "a scale for each block"),
    **dict.fromkeys(("ZeroPadA", "ZeroPadB"), "padding"),
    **dict.fromkeys(("MirrorDimsA", "MirrorDimsB"), "reversed axes"),
}
PROBLEM_TYPE = Section(
    "ProblemType",
    """Activation ActivationType Batched BiasDataTypeList ComputeDataType DataType DataTypeA DataTypeB
    DestDataType HighPrecisionAccumulate OperationType SetConstStrideA SetConstStrideB SetConstStrideBias
    TransposeA TransposeB UseBeta UseBias UseScaleAB UseScaleAlphaVec UseScaleCD ComplexConjugateA
    ComplexConjugateB""",
    " ".join(LACKING)
    + """
    ActivationComputeDataType ActivationGuard ActivationHPA ActivationNoGuard AllowNoFreeDims BiasSrc
    ConvolutionConfig DataTypeAmaxD DataTypeE F32XdlMathOp Fp16AltImpl
    Fp16AltImplRound IndexAssignmentsA IndexAssignmentsB IndexAssignmentsLD MirrorDimsMetadata NumIndicesC
    NumIndicesLD SilentHighPrecisionAccumulate StochasticRounding StridedBatched SupportUserArgs
    SwizzleTensorA SwizzleTensorB TileAwareSelection UseInitialStrides UseInitialStridesAB
    UseInitialStridesCD""",
)
SOLUTION = Section(
    "solution parameters",
    """1LDSBuffer ActivationArgs AssertFree0ElementMultiple AssertFree1ElementMultiple
    AssertSummationElementMultiple BiasTypeArgs DepthU EdgeType FactorDimArgs FractionalLoad
    GlobalReadVectorWidth GlobalSplitU Groups LdsPadA LdsPadB MatrixInstruction PrefetchGlobalRead
    PrefetchLocalRead ProblemSizes StreamK ThreadTile VectorWidth WorkGroup WorkGroupMapping""",
    """ActivationAlt ActivationFuncCall ActivationFused AdaptiveGemm AdaptiveGemmGSUA AggressivePerfMode
    AssertAIGreaterThanEqual AssertAILessThanEqual AssertAlphaValue AssertBetaValue AssertCEqualsD
    AssertMinApproxSize AssertSizeEqual AssertSizeGreaterThan AssertSizeLessThan AssertSizeMultiple
    AssertStrideAEqual AssertStrideBEqual AssertStrideCEqual AssertStrideDEqual AtomicAddC BufferLoad
    BufferStore CheckDimOverflow CheckTensorDimAsserts ClusterBarrier ClusterDim ClusterLocalRead
    ConvertAfterDS CustomKernelName DebugStreamK DelayRemainingArguments DepthULdsDivisor DirectToLds
    DirectToLdsA DirectToLdsB DirectToLdsMetadata DirectToVgprA DirectToVgprB DirectToVgprSparseMetadata
    DisableAtomicFail DisableKernelPieces DisableVgprOverlapping DtlPlusLdsBuf ExpandPointerSwap
    ExtraLatencyForLR ExtraMiLatencyLeft ForceDisableShadowInit Fp16AltImpl GlobalLoadVectorWidthA
    GlobalLoadVectorWidthB GlobalRead2A GlobalRead2B GlobalReadCoalesceGroupA GlobalReadCoalesceGroupB
    GlobalReadCoalesceVectorA GlobalReadCoalesceVectorB GlobalReadPerMfma GlobalReadVectorWidthA
    GlobalReadVectorWidthB GlobalSplitUAlgorithm GlobalSplitUAtomicAdd GlobalSplitUCoalesced
    GlobalSplitUSummationAssignmentRoundRobin GlobalSplitUWorkGroupMappingRoundRobin GroupLoadStore
    HalfPLR ICacheFlush ISA InitCIterWmma InnerUnroll InterleaveAlpha KernelLanguage LDSTrInst
    LdcEqualsLdd LdsBlockSizePerPad LdsBlockSizePerPadA LdsBlockSizePerPadB LdsBlockSizePerPadMetadata
    LdsPadMetadata LocalDotLayout LocalRead2A LocalRead2B LocalReadVectorWidth LocalReadVectorWidthA
    LocalReadVectorWidthB LocalWrite2A LocalWrite2B LocalWritePerMfma LoopDoWhile LoopTail MACInstruction
    MIArchVgpr MacroTile MacroTileShapeMax MacroTileShapeMin MagicDivAlg MaxLDS MaxOccupancy MaxVgprNumber
    MbskPrefetchMethod MinGRIncPerMfma MinKForGSU MinVgprNumber NoReject NonTemporal NonTemporalA
    NonTemporalB NonTemporalC NonTemporalD NonTemporalE NonTemporalMetadata NonTemporalWS
    NumElementsPerBatchStore NumLoadsCoalescedA NumLoadsCoalescedB OptNoLoadLoop OptPreLoopVmcnt
    PackBatchDims PackFreeDims PackGranularity PackSummationDims PerformanceSyncLocation
    PerformanceWaitCount PerformanceWaitLocation PersistentKernel PersistentKernelAlongBatch
    PrefetchAcrossPersistent PrefetchAcrossPersistentMode PreloadKernArgs PreloadKernelArguments
    ReplacementKernel SFCWGM ScheduleGROverBarrier ScheduleGlobalRead ScheduleIterAlg ScheduleLocalWrite
    SourceSwap SpaceFillingAlgo SplitGlobalRead StaggerU StaggerUMapping StaggerUStride StoreCInUnroll
    StoreCInUnrollExact StoreCInUnrollInterval StoreCInUnrollPostLoop StorePriorityOpt
    StoreRemapVectorWidth StoreSyncOpt StoreVectorWidth StreamKAtomic StreamKFixupTreeReduction
    StreamKXCCMapping SuppressNoLoadLoop SwInstructionPrefetch SwapGlobalReadOrder TDMInst TDMIterateMode
    TDMSplit TailloopInNll ThreadSeparateGlobalReadA ThreadSeparateGlobalReadB TransposeLDS
    TransposeLDSMetadata UnrollIncIsDepthU UnrollLoopSwapGlobalReadOrder UnrollMajorLDSA UnrollMajorLDSB
    UnrollMemFence Use64bShadowLimit UseCustomMainLoopSchedule UseInstOffsetForGRO UsePLRPack
    UseSgprForGRO UseSubtileImpl VectorAtomicWidth VectorStore VectorWidthA VectorWidthB
    VgprForLocalReadPacking WaveSeparateGlobalReadA WaveSeparateGlobalReadB WaveSeparateGlobalReadMetadata
    WaveSplitK WavefrontSize WorkGroupMappingType WorkGroupMappingXCC WorkGroupMappingXCCGroup
    WorkGroupReduction""",
)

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
    """ClientArgs DataInitTypeA DataInitTypeAB DataInitTypeAlpha DataInitTypeB DataInitTypeBeta DataInitTypeC
    PrintSolutionRejectionReason""",
    """Architecture AssemblerPath BenchmarkDataPath BenchmarkProblemsPath BoundsCheck BufferOffsetA
    BufferOffsetB BufferOffsetC BufferOffsetD CEqualD CMakeBuildType CMakeCFlags CMakeCXXFlags CSVExportWinner
    CSVMergeSameProblemID CheckDimOverflow ClientExecutionLockPath ClientLogLevel CodeFromFiles
    CodeObjectVersion ConvolutionVsContraction CpuThreads CxxCompiler DataInitTypeBias DataInitTypeD
    DataInitTypeE DataInitTypeScaleA DataInitTypeScaleAlphaVec DataInitTypeScaleB DataInitTypeScaleC
    DataInitTypeScaleD DebugKernel Device DumpTensors EnableHalf EnqueuesPerSync ExitAfterKernelGen
    ExitOnFails ExpandRanges FlushCount FlushMemorySize ForceGenerateKernel ForceRedoBenchmarkProblems
    ForceRedoLibraryClient ForceRedoLibraryLogic GenerateSourcesAndExit GranularityThreshold HardwareMonitor
    KeepBuildTmp KernelTime LegacyComponents LibraryFormat LibraryLogicPath LibraryPrintDebug
    LibraryUpdateComment LibraryUpdateFile MaxDepthU MaxEnqueuesPerSync MaxFileName MaxLDS MaxWorkspaceSize
    MergeFiles MinFlopsPerSync MinimumRequiredVersion NewClient NumBenchmarks NumElementsToValidate
    NumMergedFiles NumWarmups PerformanceMetric PinClocks Platform PreciseKernelTime PrintCodeCommands
    PrintIndexAssignments PrintLevel PrintTensorA PrintTensorB PrintTensorC PrintTensorD PrintTensorRef
    PrintWinnersOnly PristineOnGPU ResumeBenchmarkProblem RotatingBufferSize RuntimeLanguage ShortNames
    ShowProgressBar SkipSlowSolutionRatio SleepPercent SolutionSelectionAlg SortProblems SyncsPerBenchmark
    UseEffLike ValidateWinners ValidationMaxToPrint ValidationPrintValids WavefrontWidth""",
)
# Any of these makes a problem more than a GEMM, so it cannot be passed over.
EPILOGUES = (
    *("Activation", "Gradient", "GroupedGemm", "OutputAmaxD", "Sparse", "UseBias", "UseE", "UseScaleAB"),
    *("UseScaleAlphaVec", "UseScaleCD", "ZeroPadA", "ZeroPadB", "MirrorDimsA", "MirrorDimsB"),
)
PROBLEM_TYPE = Section(
    "ProblemType",
    """Batched ComputeDataType DataType DataTypeA DataTypeB DestDataType HighPrecisionAccumulate OperationType
    SetConstStrideA SetConstStrideB TransposeA TransposeB UseBeta""",
    f"""{" ".join(EPILOGUES)} ActivationType AllowNoFreeDims BiasDataTypeList ComplexConjugateA
    ComplexConjugateB ConvolutionConfig F32XdlMathOp Fp16AltImpl Fp16AltImplRound IndexAssignmentsA
    IndexAssignmentsB IndexAssignmentsLD NumIndicesC NumIndicesLD SilentHighPrecisionAccumulate
    StochasticRounding StridedBatched SupportUserArgs TileAwareSelection UseInitialStrides UseInitialStridesAB
    UseInitialStridesCD""",
)
SOLUTION = Section(
    "solution parameters",
    """1LDSBuffer AssertFree0ElementMultiple AssertFree1ElementMultiple AssertSummationElementMultiple DepthU
    EdgeType FractionalLoad GlobalReadVectorWidth GlobalSplitU Groups LdsPadA LdsPadB MatrixInstruction
    PrefetchGlobalRead PrefetchLocalRead ProblemSizes ThreadTile VectorWidth WorkGroup WorkGroupMapping""",
    """ActivationArgs AggressivePerfMode AssertAlphaValue AssertBetaValue AssertCEqualsD AssertMinApproxSize
    AssertSizeEqual AssertSizeGreaterThan AssertSizeLessThan AssertSizeMultiple AssertStrideAEqual
    AssertStrideBEqual AssertStrideCEqual AssertStrideDEqual AtomicAddC BiasTypeArgs BufferLoad BufferStore
    CheckDimOverflow CheckTensorDimAsserts ClusterLocalRead CustomKernelName DelayRemainingArguments
    DepthULdsDivisor DirectToLds DirectToLdsA DirectToLdsB DirectToVgprA DirectToVgprB DisableAtomicFail
    DisableKernelPieces DisableVgprOverlapping ExpandPointerSwap ExtraLatencyForLR ExtraMiLatencyLeft
    Fp16AltImpl GlobalRead2A GlobalRead2B GlobalReadCoalesceGroupA GlobalReadCoalesceGroupB
    GlobalReadCoalesceVectorA GlobalReadCoalesceVectorB GlobalReadPerMfma GlobalReadVectorWidthA
    GlobalReadVectorWidthB GlobalLoadVectorWidthA GlobalLoadVectorWidthB GlobalSplitUAlgorithm
    GlobalSplitUAtomicAdd GlobalSplitUSummationAssignmentRoundRobin GlobalSplitUWorkGroupMappingRoundRobin
    GroupLoadStore ISA InnerUnroll InterleaveAlpha KernelLanguage LdcEqualsLdd LdsBlockSizePerPad
    LdsBlockSizePerPadA LdsBlockSizePerPadB LocalDotLayout LocalRead2A LocalRead2B LocalReadVectorWidth
    LocalWrite2A LocalWrite2B LocalWritePerMfma LoopDoWhile LoopTail MACInstruction MIArchVgpr MacroTile
    MacroTileShapeMax MacroTileShapeMin MagicDivAlg MaxOccupancy MaxVgprNumber MinKForGSU MinVgprNumber
    NoReject NonTemporal NonTemporalA NonTemporalB NonTemporalC NonTemporalD NumElementsPerBatchStore
    NumLoadsCoalescedA NumLoadsCoalescedB OptNoLoadLoop OptPreLoopVmcnt PackBatchDims PackFreeDims
    PackGranularity PackSummationDims PerformanceSyncLocation PerformanceWaitCount PerformanceWaitLocation
    PersistentKernel PersistentKernelAlongBatch PrefetchAcrossPersistent PrefetchAcrossPersistentMode
    PreloadKernelArguments ReplacementKernel ScheduleGlobalRead ScheduleIterAlg ScheduleLocalWrite SourceSwap
    SplitGlobalRead StaggerU StaggerUMapping StaggerUStride StoreCInUnroll StoreCInUnrollExact
    StoreCInUnrollInterval StoreCInUnrollPostLoop StorePriorityOpt StoreRemapVectorWidth StoreSyncOpt
    StoreVectorWidth StreamK StreamKAtomic StreamKXCCMapping SuppressNoLoadLoop ThreadSeparateGlobalReadA
    ThreadSeparateGlobalReadB TransposeLDS UnrollIncIsDepthU UnrollMajorLDSA UnrollMajorLDSB UnrollMemFence
    Use64bShadowLimit UseInstOffsetForGRO UseSgprForGRO VectorAtomicWidth VectorStore VectorWidthA
    VectorWidthB VgprForLocalReadPacking WaveSeparateGlobalReadA WaveSeparateGlobalReadB WavefrontSize
    WorkGroupMappingType WorkGroupMappingXCC""",
)

from ctensor._core.storage import Backend

class CpuBackend(Backend): ...

HOST: CpuBackend

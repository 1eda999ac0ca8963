"""The plug-in for FlashInfer. Its kernels in CuTe DSL are left to `cute/`."""

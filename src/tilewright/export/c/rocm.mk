ROCM_PATH ?= /opt/rocm
INCLUDES = -isystem "$(ROCM_PATH)/include"
LIBRARIES = -L"$(ROCM_PATH)/lib" -Wl,-rpath,"$(ROCM_PATH)/lib" -lamdhip64

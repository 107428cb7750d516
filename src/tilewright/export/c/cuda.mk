CUDA_HOME ?= /usr/local/cuda
INCLUDES = -isystem "$(CUDA_HOME)/include"
LIBRARIES = -L"$(CUDA_HOME)/lib64/stubs" -L"$(CUDA_HOME)/lib/stubs" -lcuda

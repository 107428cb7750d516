LIBRARIES = -pthread -lm

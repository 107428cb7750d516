# @mark@
# A program needs @name@.h, @name@.o and @name@_runtime.c, and when it runs, @name@.weights.

ifeq ($(origin CC),default)
ifneq ($(shell uname -m),@machine@)
CC = @machine@-linux-gnu-gcc
endif
endif
CFLAGS ?= -O2 -Wall -Wextra

@options@

example: example.c @name@_runtime.c @name@.o @name@.h
	$(CC) $(CPPFLAGS) $(CFLAGS) $(INCLUDES) example.c @name@_runtime.c @name@.o $(LDFLAGS) $(LIBRARIES) $(LDLIBS) -o $@

clean:
	rm -f example

.PHONY: clean
# The built-in rules would replace @name@.o by compiling a source file of that name.
.SUFFIXES:

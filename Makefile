TOP := $(dir $(firstword $(MAKEFILE_LIST)))
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(TOP)flow.control)

EXTENSION = flow
MODULE_big = flow
OBJS = $(patsubst $(TOP)%.c,%.o,$(sort $(wildcard $(TOP)src/*/*.c)))
HEADERS = src/flow.h
DATA_built = sql/flow--$(EXTVERSION).sql
PG_CPPFLAGS = -I$(TOP)src
REGRESS = $(basename $(notdir $(sort $(wildcard $(TOP)sql/*.sql))))
REGRESS := $(filter-out flow--%,$(REGRESS))

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
override with_llvm = no
include $(PGXS)

$(OBJS): $(wildcard $(TOP)src/*.h $(TOP)src/*/*.h)

$(DATA_built): $(sort $(wildcard $(TOP)sql/install/*.sql))
	cat $^ > $@

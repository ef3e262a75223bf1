MODULE_big = flow_test_handlers
OBJS = flow_test_handlers.o batches.o
EXTENSION = flow_test_handlers
DATA = flow_test_handlers--1.0.sql

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

MODULES = flow_test_handlers
EXTENSION = flow_test_handlers
DATA = flow_test_handlers--1.0.sql

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

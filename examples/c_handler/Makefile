MODULES = flow_sessions
EXTENSION = flow_sessions
DATA = flow_sessions--1.0.sql

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

MODULE_big = flow_proto_parser
OBJS = flow_proto_parser.o log_record.pb-c.o
SHLIB_LINK = -lprotobuf-c
EXTENSION = flow_proto_parser
DATA = flow_proto_parser--1.0.sql
EXTRA_CLEAN = log_record.pb-c.c log_record.pb-c.h

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

%.pb-c.c %.pb-c.h: $(srcdir)/%.proto
	protoc-c --proto_path=$(srcdir) --c_out=. $<

flow_proto_parser.o flow_proto_parser.bc: log_record.pb-c.h

.SECONDARY: log_record.pb-c.c

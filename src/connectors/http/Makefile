MODULE_big = flow_http
OBJS = http.o options.o
EXTENSION = flow_http
DATA = flow_http--0.1.0.sql
PG_CPPFLAGS = -I$(srcdir)/../.. $(shell pkg-config --cflags libcurl)
SHLIB_LINK = $(shell pkg-config --libs libcurl) -pthread

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
override with_llvm = no
include $(PGXS)

$(OBJS): $(srcdir)/../../flow.h $(wildcard $(srcdir)/*.h)

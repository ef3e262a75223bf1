/*
 * launcher.h
 *		The processes that flow starts.
 */
#ifndef FLOW_LAUNCHER_H
#define FLOW_LAUNCHER_H

#include "postmaster/bgworker.h"

extern BackgroundWorker flow_describe_process(const char *type, const char *function);
extern void flow_launcher_register(void);
extern void flow_stop_workers(Oid database);

extern PGDLLEXPORT void flow_launcher_main(Datum arg);
extern PGDLLEXPORT void flow_scout_main(Datum arg);
extern PGDLLEXPORT void flow_worker_main(Datum arg);

#endif /* FLOW_LAUNCHER_H */

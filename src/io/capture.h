/*
 * capture.h
 *		The trigger that copies a source's new rows.
 */
#ifndef FLOW_CAPTURE_H
#define FLOW_CAPTURE_H

#include "utils/relcache.h"

/* Triggers fire in name order, and this one should see a row before others change it. */
#define FLOW_CAPTURE_PREFIX "!flow_capture_"

extern void flow_capture_install(void);
extern bool flow_is_capture_trigger(const char *name);

#endif /* FLOW_CAPTURE_H */

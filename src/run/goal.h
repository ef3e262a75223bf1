/*
 * goal.h
 *		Telling when a pipeline has caught up with a moment.
 */
#ifndef FLOW_GOAL_H
#define FLOW_GOAL_H

#include "utils/timestamp.h"

typedef struct FlowGoal FlowGoal;

extern FlowGoal *flow_goal_create(int32 pipeline, int64 version);
extern bool flow_goal_is_logged(const FlowGoal *goal);
extern bool flow_goal_is_end(const FlowGoal *goal);
extern bool flow_goal_reached(FlowGoal *goal);

#endif /* FLOW_GOAL_H */

// Writes training steps as slices, on a track of their own.
#pragma once

#include "reader/encoding/output.h"
#include "reader/recording/steps.h"
#include "reader/stream_view.h"

namespace distprof {

// Writes those that overlap `stream.step_spans`.
void export_steps(const std::vector<StepStart>& starts, StreamView& stream, Output& output);

}  // namespace distprof

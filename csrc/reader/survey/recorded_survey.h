// Replays a stream's calls into a survey.
#pragma once

#include <string>

#include "reader/recording/calls_file.h"
#include "reader/stream_view.h"
#include "reader/survey/survey.h"

namespace distprof {

struct Instant {
    int64_t time_ns;
    std::string arguments;
};

// It uses the stream's clock, levels, end and treatment of inherited calls. Returns the instants
// that have this name.
std::vector<Instant> survey_calls(const CallsFile& calls, StreamView& stream,
                                  std::string_view instant_name, Survey& survey);

}  // namespace distprof

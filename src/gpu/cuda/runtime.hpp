#pragma once

#include "gpu/device_runtime.hpp"

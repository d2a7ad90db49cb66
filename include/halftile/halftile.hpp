// The whole host API.
#pragma once

#include <halftile/array.hpp>
#include <halftile/batch.hpp>
#include <halftile/buffer.hpp>
#include <halftile/checkpoint.hpp>
#include <halftile/device.hpp>
#include <halftile/dtype.hpp>
#include <halftile/error.hpp>
#include <halftile/matmul.hpp>
#include <halftile/matrix.hpp>
#include <halftile/packed.hpp>
#include <halftile/quantized.hpp>
#include <halftile/reduce.hpp>
#include <halftile/sparse.hpp>
#include <halftile/timing.hpp>

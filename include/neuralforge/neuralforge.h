/* libneuralforge: tensors, gradients and fast NVIDIA kernels behind a C ABI. This header includes all the others. */
#ifndef NEURALFORGE_H
#define NEURALFORGE_H

#include "autograd.h"
#include "checkpoint.h"
#include "context.h"
#include "conv.h"
#include "decode.h"
#include "device.h"
#include "dist.h"
#include "fallback.h"
#include "function.h"
#include "graph.h"
#include "indexing.h"
#include "init.h"
#include "interop.h"
#include "io.h"
#include "kernel.h"
#include "lora.h"
#include "module.h"
#include "nn.h"
#include "ops.h"
#include "optim.h"
#include "profile.h"
#include "random.h"
#include "reductions.h"
#include "tensor.h"
#include "types.h"
#include "verdict.h"

#endif

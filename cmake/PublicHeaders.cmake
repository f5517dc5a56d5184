# The installed headers. They include only each other and the standard library, which
# scripts/check-install checks.
set(DDPM_PUBLIC_HEADERS
    kernels/cluster/process_group.h
    kernels/core/device.h
    kernels/core/dtype.h
    kernels/core/error.h
    kernels/core/kernel.h
    kernels/core/parallel.h
    kernels/core/portable.h
    kernels/core/products.h
    kernels/nn/attention.h
    engine/adam.h
    engine/autograd.h
    engine/data/dataset.h
    engine/image_shape.h
    engine/io/files.h
    engine/nn.h
    engine/ops.h
    engine/profile.h
    engine/program.h
    engine/tensor.h
    models/diffusion/denoiser.h
    models/diffusion/objective.h
    models/diffusion/sampler.h
    models/diffusion/schedule.h
    models/model.h
    models/training/trainer.h)

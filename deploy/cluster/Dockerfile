# Adds kerncache, and a label's entries, to BASE: an image with your Python, torch and job.
# The build context holds the wheel. docs/containers.md has the commands.

ARG BASE
FROM ${BASE} AS installed
# Many images mark their Python as externally managed. A pip too old to mind ignores the variable.
RUN --mount=type=bind,target=/context \
    PIP_BREAK_SYSTEM_PACKAGES=1 pip install --no-cache-dir /context/kerncache-*.whl

# A stage of its own, so that neither the daemon's data nor Inductor's gets into the image.
FROM installed AS warm-up
ARG JOB="python train.py"
RUN kerncache run --label baked -- sh -c "${JOB}" \
    && kerncache export --label baked /tmp/cache.tar.zst \
    && kerncache stop

# --target compiled: the entries of JOB, which has no GPU during a build.
FROM installed AS compiled
COPY --from=warm-up --chmod=644 /tmp/cache.tar.zst /opt/cache.tar.zst
ENV KERNCACHE_ENABLE=1 KERNCACHE_PRELOAD=/opt/cache.tar.zst

# The default: the entries that were exported into the build context.
FROM installed AS exported
COPY --chmod=644 cache.tar.zst /opt/cache.tar.zst
RUN kerncache import --dry-run /opt/cache.tar.zst
ENV KERNCACHE_ENABLE=1 KERNCACHE_PRELOAD=/opt/cache.tar.zst

"""Which libraries and GPUs the real child programs use, under a driver that only describes."""

import contextlib
import shutil
import subprocess

import pytest
from support.daemon import BIN_DIR, Daemon, clean_environment, wait_until

pytestmark = pytest.mark.skipif(
    not (BIN_DIR / "kerncache-gpu").exists() or not shutil.which("cc"),
    reason="needs a build with CUDA, and a C compiler",
)

# It looks for files in the directory $STATE.
DRIVER = """
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
static int is(const char* state) { return !faccessat(open(getenv("STATE"), 0), state, F_OK, 0); }
int cuGetErrorString(int error, const char** name) {
  *name = error == 802 ? "system not yet initialized" : "device is busy or unavailable";
  return 0;
}
int cuDevicePrimaryCtxRetain(void** context, int device) { return 46; }
int cuDriverGetVersion(int* version) { *version = MAJOR * 1000 + MINOR * 10; return 0; }
int cuInit(int flags) { return is("without-fabric-manager") ? 802 : 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGet(int* device, int index) { *device = index; return 0; }
int cuDeviceGetName(char* name, int size, int device) { name[0] = 'G'; name[1] = 0; return 0; }
int cuDeviceGetUuid_v2(char* uuid, int device) { return 0; }
int cuDeviceTotalMem_v2(long* bytes, int device) { *bytes = 80L << 30; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == 75 ? 9 : attribute == 76 ? 0 : attribute == 16 ? 132 : 232448;
  if (attribute == 20) *value = is("exclusive") ? 3 : 0;
  if (attribute == 33 || attribute == 34 || attribute == 50) *value = attribute == 33 ? 26 : 0;
  return 0;
}
"""
NVRTC = """
int nvrtcVersion(int* major, int* minor) { *major = MAJOR; *minor = MINOR; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = 1; return 0; }
int nvrtcGetSupportedArchs(int* capabilities) { *capabilities = 90; return 0; }
"""
CUBLAS = "long cublasLtGetVersion(void) { return MAJOR * 10000 + MINOR * 100; }"


def build(path, source, major, minor):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-xc", f"-DMAJOR={major}", f"-DMINOR={minor}", "-o", path, "-"]
    subprocess.run(command, input=source, text=True, check=True)


class Node(Daemon):
    """A daemon in a virtualenv, on a driver for one major version of CUDA."""

    def __init__(self, driver, gpus="all"):
        self.variables = clean_environment()
        super().__init__(gpus=gpus, env=self.variables)
        self.packages = self.root / "venv [1]/lib/python3.12/site-packages"
        self.bin = self.root / "venv [1]/bin"
        self.bin.mkdir(parents=True)
        for name in ("kerncached", "kerncache-gpu", "kerncache-nvrtc"):
            shutil.copy(BIN_DIR / name, self.bin)
        (self.bin.parent / "libexec").symlink_to(BIN_DIR.parent / "libexec")
        build(self.root / "driver/libcuda.so.1", DRIVER, driver, 2)
        self.variables["LD_LIBRARY_PATH"] = str(self.root / "driver")
        self.variables["STATE"] = str(self.root)

    @property
    def command(self):
        return [str(self.bin / "kerncached"), *super().command[1:]]

    def install(self, major, minor, packages=None, cublas=True):
        """Lays libraries out as NVIDIA's wheels do."""
        nvidia = (packages or self.packages) / "nvidia"
        folders = ("cu13", "cu13") if major == 13 else ("cuda_nvrtc", "cublas")
        build(nvidia / folders[0] / f"lib/libnvrtc.so.{major}", NVRTC, major, minor)
        if cublas:
            build(nvidia / folders[1] / f"lib/libcublasLt.so.{major}", CUBLAS, major, minor)

    def verdict(self):
        self.start()
        wait_until(lambda: "tuning" in self.log, "the tuner to start")
        return self.log


@pytest.fixture
def node(request):
    node = Node(driver=getattr(request, "param", 13))
    yield node
    node.close()


@pytest.mark.parametrize(
    ("node", "installed", "chosen"),
    [(13, [12, 13], 13), (12, [12, 13], 12), (13, [12], 12), (14, [13], 13)],
    indirect=["node"],
)
def test_the_virtualenvs_newest_wheels_that_suit_the_driver_are_used(node, installed, chosen):
    for major in installed:
        node.install(major, 77)
    assert f"with NVRTC {chosen}.77 and cuBLAS {chosen}7700" in node.verdict()


def test_a_named_directory_comes_first_for_what_it_has(node):
    node.install(13, 77)
    node.install(12, 55, node.root / "forced", cublas=False)
    node.variables["KERNCACHE_CUDA_PATH"] = f"/nonexistent:{node.root}/forced"
    assert "with NVRTC 12.55 and cuBLAS 137700" in node.verdict()


@pytest.mark.parametrize("node", [12], indirect=True)
def test_doctor_names_the_wheel_that_is_missing(node):
    node.install(13, 77)
    if "tuning on" in node.verdict():
        pytest.skip("this machine has CUDA 12")
    report = node.cli("doctor", "--python", "false", check=False).stdout
    assert "there is no libcublasLt.so.12: pip install nvidia-cublas-cu12" in report


@pytest.mark.parametrize("node", [11], indirect=True)
def test_a_driver_for_cuda_11_is_too_old(node):
    assert "the NVIDIA driver is for CUDA 11, and tuning needs 12 or later" in node.verdict()


def test_libraries_that_are_replaced_under_the_daemon_are_not_used(node):
    node.install(13, 77)
    node.verdict()
    node.install(13, 78)
    refusal = node.cli("tune", "64x64x64", check=False).stderr
    assert "was replaced by 13" in refusal and "restart the daemon" in refusal


def test_gpus_that_come_later_than_the_daemon_are_found(node):
    node.install(13, 77)
    (not_yet := node.root / "without-fabric-manager").touch()
    assert "cuInit: system not yet initialized" in node.verdict()
    not_yet.unlink()
    wait_until(lambda: "00000000:1A:00.0" in node.cli("jobs").stdout, "the GPU to be listed")


@pytest.mark.parametrize("since_the_start", [True, False])
def test_an_exclusive_gpu_is_left_to_jobs(node, since_the_start):
    node.install(13, 77)
    if not since_the_start:
        assert "tuning on GPU 0" in node.verdict()
    (node.root / "exclusive").touch()
    if since_the_start:
        assert "exclusive-process mode" in node.verdict()
    assert "exclusive-process mode" in node.cli("tune", "64x64x64", check=False).stderr
    assert "exclusive-process mode" in node.cli("doctor", "--python", "false", check=False).stdout


def test_an_exclusive_gpu_that_the_admin_named_is_asked_for_a_context():
    with contextlib.closing(Node(driver=13, gpus="0")) as node:
        node.install(13, 77)
        (node.root / "exclusive").touch()
        assert "tuning on GPU 0" in node.verdict()
        assert "cuDevicePrimaryCtxRetain" in node.cli("tune", "64x64x64", check=False).stderr

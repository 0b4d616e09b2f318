"""The name and version of a Vulkan device's driver, which the engine does not pass on."""

from ctypes import CDLL, Structure, addressof, byref, c_char, c_int, c_uint32, c_void_p

from elbowroom.llamacpp.backends import VULKAN_LOADER
from elbowroom.llamacpp.bindings import text

_VERSION_1_2 = 1 << 22 | 2 << 12
_MOST_DEVICES = 64
_APPLICATION, _INSTANCE, _PROPERTIES, _DRIVER = 0, 1, 1000059001, 1000196000  # VkStructureType
_HEAD = (("kind", c_int), ("next", c_void_p))


class _Application(Structure):
    _fields_ = (*_HEAD, ("names", c_void_p * 3), ("engine", c_uint32), ("api", c_uint32))


class _Instance(Structure):
    _fields_ = (*_HEAD, ("flags", c_uint32), ("application", c_void_p), ("lists", c_void_p * 4))


class _Properties(Structure):
    _fields_ = (*_HEAD, ("ids", c_uint32 * 5), ("name", c_char * 256), ("limits", c_char * 1024))


class _Driver(Structure):
    _fields_ = (
        *_HEAD,
        ("id", c_int),
        ("name", c_char * 256),
        ("version", c_char * 256),
        ("conformance", c_uint32),
    )


def vulkan_driver(device_name: str) -> str:
    """The instance is kept: some drivers do not survive being unloaded."""
    loader, instance = CDLL(VULKAN_LOADER), c_void_p()
    application = _Application(_APPLICATION, api=_VERSION_1_2)
    wanted = _Instance(_INSTANCE, application=addressof(application))
    if loader.vkCreateInstance(byref(wanted), None, byref(instance)):
        return ""
    count, devices = c_uint32(_MOST_DEVICES), (c_void_p * _MOST_DEVICES)()
    if loader.vkEnumeratePhysicalDevices(instance, byref(count), devices) < 0:
        return ""
    for device in devices[: count.value]:
        driver = _Driver(_DRIVER)
        properties = _Properties(_PROPERTIES, addressof(driver))
        loader.vkGetPhysicalDeviceProperties2(c_void_p(device), byref(properties))
        if text(properties.name) == device_name:
            return f"{text(driver.name)} {text(driver.version)}".strip()
    return ""

"""Every comparison, in the order of the results."""

from . import clients, direct, echo, everyday, files, http, http3, logd, memory, paced, programs, proxy, relay
from . import datagrams, requests, slow_disk

WEB = [
    http.HTTP,
    http.TLS,
    http.HANDSHAKES,
    http3.HTTP3,
    http.DEPLOYED,
    http.HANDLERS,
    requests.REQUESTS,
    programs.HELLO_WORLD,
    memory.MEMORY,
    slow_disk.LOCAL_DISK,
    paced.LATENCY,
]
SECTIONS = [
    *WEB,
    slow_disk.SLOW_DISK,
    http.LOOPS,
    paced.OVERLOAD,
    everyday.EVERYDAY,
    everyday.MORE,
    echo.ECHO,
    echo.CROWD,
    paced.ECHO_LATENCY,
    direct.DIRECT,
    files.CACHED,
    files.COLD,
    slow_disk.OVERLAP,
    echo.MODELS,
    logd.LOGD,
    datagrams.DATAGRAMS,
    relay.RELAY,
    proxy.PROXY,
    clients.CLIENT,
    programs.KV,
    programs.CHECKSUM,
    programs.PRIORITY,
]
COMPARISONS = [comparison for section in SECTIONS for comparison in section.comparisons]

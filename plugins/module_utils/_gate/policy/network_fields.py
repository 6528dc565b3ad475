"""The allow-list of the JSON fields of networks, on the terms of fields.py."""

from __future__ import annotations

from .schema import anything, harmless, list_of, map_of, matching, refused, struct

ENDPOINT = struct(
    {
        **harmless("Aliases DNSNames DriverOpts EndpointID GwPriority Links MacAddress"),
        **harmless("Gateway IPAddress IPPrefixLen IPv6Gateway GlobalIPv6Address GlobalIPv6PrefixLen"),
        "IPAMConfig": struct(harmless("IPv4Address IPv6Address LinkLocalIPs")),
        "NetworkID": matching(r"(?!host$).*", "the host's network cannot be joined. Use a bridge network."),
    }
)

_NEEDS_SWARM = refused("it belongs to swarm networks. Create a plain bridge network.")
NETWORK_CREATE = struct(
    {
        **harmless("Name Labels Internal Attachable EnableIPv4 EnableIPv6 CheckDuplicate"),
        "Driver": matching("|bridge", "that driver joins the host's interfaces. Use bridge."),
        "Scope": matching("|local", "swarm is closed. Use local."),
        "Options": map_of(
            anything,
            keys=matching(
                r"com\.docker\.network\.(driver\.mtu|container_iface_prefix"
                r"|bridge\.(enable_icc|enable_ip_masquerade|inhibit_ipv4|gateway_mode_ipv[46]))",
                "set only com.docker.network.driver.mtu, .container_iface_prefix, and under .bridge enable_icc, "
                "enable_ip_masquerade, inhibit_ipv4, gateway_mode_ipv4 and gateway_mode_ipv6.",
            ),
        ),
        "IPAM": struct(
            {
                "Driver": matching("|default", "address plugins are closed. Use default."),
                "Config": list_of(struct(harmless("Subnet IPRange Gateway AuxiliaryAddresses"))),
                "Options": refused("the default address driver takes no options. Leave them out."),
            }
        ),
        "Ingress": _NEEDS_SWARM,
        "ConfigOnly": _NEEDS_SWARM,
        "ConfigFrom": _NEEDS_SWARM,
    }
)

NETWORK_CONNECT = struct({"Container": anything, "EndpointConfig": ENDPOINT})

NETWORK_DISCONNECT = struct(harmless("Container Force"))

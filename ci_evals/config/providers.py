"""The built-in model providers, and those that the settings add."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ci_evals.config.settings import SETTINGS_FILE, ProviderSettings, Settings
from ci_evals.errors import UsageError, suggest
from ci_evals.model.variant import Provider, Wire

_WIRES: dict[str, tuple[Wire, ...]] = {
    "anthropic": ("messages",),
    "openai": ("chat", "responses"),
    "google": ("gemini",),
}
ON_DEMAND = ("bedrock", "azure", "openrouter")
"""Built-in providers that reserve their name and key variables only if a project uses them."""


@dataclass(frozen=True)
class _Preset:
    """What is known of a provider before the settings and the environment are read."""

    provider: Provider
    api: str = ""
    url: str = ""
    url_variable: str = ""
    """The variable that replaces `url`."""
    api_urls: Callable[[str], Mapping[Wire, str]] = lambda _: {}
    """Given the base URL, the URL of each API that is preferred to, or added to, those of `api`."""


def _azure_urls(url: str) -> dict[Wire, str]:
    root = re.sub(r"/(openai|anthropic)(/v1)?$", "", url)
    foundry = re.sub(r"\.(openai|cognitiveservices)\.azure\.com", ".services.ai.azure.com", root)
    openai = f"{root}/openai/v1"
    return {"responses": openai, "chat": openai, "messages": f"{foundry}/anthropic"}


def _google_urls(url: str) -> dict[Wire, str]:
    root = url.removesuffix("/v1beta/openai")
    compatible = f"{root}/v1beta/openai"
    return (
        {"chat": url, "gemini": root} if url == compatible else {"gemini": url, "chat": compatible}
    )


# OpenAI's reasoning models refuse `max_tokens`, which is the only name that many servers know.
_COMPLETION_TOKENS = "max_completion_tokens"
_BUILT_IN = (
    _Preset(
        Provider(
            "anthropic", {}, ("ANTHROPIC_API_KEY",), price_list="anthropic", vendor="anthropic"
        ),
        api="anthropic",
        url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        api_urls=lambda url: {"messages": url, "chat": url.removesuffix("/v1") + "/v1"},
    ),
    _Preset(
        Provider(
            "openai",
            {},
            ("OPENAI_API_KEY",),
            chat_token_cap=_COMPLETION_TOKENS,
            price_list="openai",
            vendor="openai",
        ),
        api="openai",
        url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        api_urls=lambda url: {"responses": url},
    ),
    _Preset(
        Provider(
            "google", {}, ("GEMINI_API_KEY", "GOOGLE_API_KEY"), price_list="google", vendor="google"
        ),
        api="google",
        url="https://generativelanguage.googleapis.com",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        api_urls=_google_urls,
    ),
    _Preset(
        Provider(
            "vercel",
            {},
            ("AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN"),
            auth_header="authorization",
            price_list="vendors",
        ),
        api="openai",
        url="https://ai-gateway.vercel.sh/v1",
        url_variable="AI_GATEWAY_BASE_URL",
        api_urls=lambda url: {"chat": url, "messages": url},
    ),
    _Preset(
        Provider("bedrock", {}, ("AWS_BEARER_TOKEN_BEDROCK",), price_list="aws", cloud="bedrock"),
        api="anthropic",
        url="https://bedrock-mantle.{region}.api.aws/anthropic",
        url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    ),
    _Preset(
        Provider(
            "azure",
            {},
            ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
            auth_header="api-key",
            chat_token_cap=_COMPLETION_TOKENS,
            price_list="azure",
            cloud="azure",
        ),
        api="openai",
        url_variable="AZURE_OPENAI_ENDPOINT",
        api_urls=_azure_urls,
    ),
    _Preset(
        Provider(
            "openrouter",
            {},
            ("OPENROUTER_API_KEY",),
            auth_header="authorization",
            price_list="openrouter",
            states_cost=True,
        ),
        api="openai",
        url="https://openrouter.ai/api/v1",
        url_variable="OPENROUTER_BASE_URL",
        api_urls=lambda url: {"chat": url, "messages": url},
    ),
)
# Cursor's CLI calls its own service, so there is no URL to put the gateway in front of.
_CURSOR = Provider("cursor", {}, ("CURSOR_API_KEY",), price_list="cursor")


def load_providers(settings: Settings, environment: Mapping[str, str]) -> dict[str, Provider]:
    """Every provider by name. A table under `[providers]` changes a built-in one or adds one."""
    presets = {each.provider.name: each for each in _BUILT_IN}
    providers = {_CURSOR.name: _CURSOR}
    for name in dict.fromkeys([*presets, *settings.providers]):
        table = settings.providers.get(name, ProviderSettings())
        is_custom = name not in presets or (name in ON_DEMAND and table.api)
        preset = _Preset(Provider(name, {}, ())) if is_custom else presets[name]
        providers[name] = provider = _configured(preset, table, environment)
        if provider.lacks and is_custom:
            raise UsageError(provider.lacks)
    for listed, pricing in settings.prices.items():
        name, _, model = listed.partition("/")
        if name not in providers:
            raise UsageError(
                f"{SETTINGS_FILE}: `prices` names the unknown provider `{name}`. "
                f"{suggest(name, providers)}"
            )
        providers[name] = replace(
            providers[name], prices={**providers[name].prices, model: pricing}
        )
    return providers


def _configured(
    preset: _Preset, table: ProviderSettings, environment: Mapping[str, str]
) -> Provider:
    """A preset with the settings and the environment applied. `lacks` names a missing key."""
    provider, api = preset.provider, table.api or preset.api
    region = table.region or environment.get("AWS_REGION")
    whole = table.base_url or environment.get(preset.url_variable) or preset.url
    url, _, query = whole.replace("{region}", region or "{region}").partition("?")
    url, needs = url.rstrip("/"), {"api": api, "base_url": url, "region": "{region}" not in url}
    if key := next((name for name, value in needs.items() if not value), None):
        return replace(
            provider,
            lacks=f"{SETTINGS_FILE}: `providers.{provider.name}.{key}` is missing. Add it.",
        )
    own, served = dict.fromkeys(_WIRES[api], url), dict(preset.api_urls(url))
    first, second = (served, own) if api == preset.api else (own, served)
    return replace(
        provider,
        base_urls=first | {wire: each for wire, each in second.items() if wire not in first},
        key_variables=(table.api_key_env,) if table.api_key_env else provider.key_variables,
        auth_header=table.auth_header or provider.auth_header,
        headers=table.headers,
        query=query,
        chat_token_cap=table.token_cap or provider.chat_token_cap,
        models=table.models,
        region=region,
    )

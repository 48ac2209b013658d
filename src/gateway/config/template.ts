import { randomBytes } from 'node:crypto';

/** Where the commands look for the gateway's settings, and where `tokenweir init` writes them. */
export const DEFAULT_CONFIG_FILE = 'tokenweir.yaml';

function freshKey(purpose: string): string {
  return `tw-${purpose}-${randomBytes(24).toString('base64url')}`;
}

/** A first file, with keys that nobody else has. */
export function configTemplate(): string {
  return `# tokenweir's gateway. \`tokenweir check\` validates this file, and SIGHUP reloads it.
# \${NAME} is read from the environment. The file holds keys: keep it out of version control.

# Where usage is kept: sqlite:PATH, redis://HOST:PORT for several gateways, or memory.
store: sqlite:./tokenweir.db

# Opens /dashboard, /usage and /metrics, as a Bearer token.
adminKey: ${freshKey('admin')}

# A call over a rate limit waits this long at most.
maxWait: 2m

# Limits on all calls together. A call is sent only if the most that it can cost fits every budget,
# and is then charged what the provider reports. A call that reports nothing, such as one that is cut,
# is charged an estimate, and a tool with no limit of its own is held at an allowance. So a bill can pass
# a budget by the error in those, or where a price here is not your provider's. See docs/budgets.md.
limits:
  - { usd: 100, per: month }

# A call goes to its model's pool, to the first upstream whose models match, or to the one in its path: /via/openai/v1/…
# Providers' own rate limits are learned, so they need not be written here.
upstreams:
  # anthropic:
  #   url: https://api.anthropic.com
  #   key: \${ANTHROPIC_API_KEY}
  #   models: [claude-*]
  # azure:
  #   url: https://YOUR-RESOURCE.openai.azure.com
  #   key: { file: /run/secrets/azure } # or { command: ./print-token.sh, refresh: 5m }
  #   deployments: { your-deployment: gpt-4.1 }
  openai:
    url: https://api.openai.com
    key: \${OPENAI_API_KEY}

# A pool adds up the capacity of upstreams that have one model, and moves calls off one that fails.
# pools:
#   gpt-4.1: [azure, openai]

# Each team sends its own key, where its SDK expects the provider's.
tenants:
  first-team:
    key: ${freshKey('team')}
    weight: 1 # its share when teams compete
    # models: [gpt-4.1*]
    # upstreams: [openai] # the only places where its calls may go
    limits:
      - { requests: 600, per: 1m }
      - { usd: 50, per: month }
    # For each person, once \`tokenweir key issue TENANT NAME\` has given them a key:
    # perMember:
    #   - { usd: 10, per: month }
    # For each end user, named by X-User-ID or the body's \`user\`:
    # perUser:
    #   - { requests: 20, per: 1m }
`;
}

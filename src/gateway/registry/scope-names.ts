// The page imports this file, so it imports nothing.

/** Refusals and the dashboard tell whose limit it is by these names, and usage is stored under them. */
export const scopeNames = {
  all: 'all calls',
  tenant: (name: string): string => `tenant ${name}`,
  membersOf: (tenant: string): string => `each member of ${tenant}`,
  /** For one who has limits of their own. Their usage is still stored under `membersOf`. */
  member: (name: string, tenant: string): string => `member ${name} of ${tenant}`,
  usersOf: (tenant: string): string => `each user of ${tenant}`,
  upstream: (name: string): string => `upstream ${name}`,
  models: (pattern: string, upstream: string): string => `${pattern} on ${upstream}`,
};

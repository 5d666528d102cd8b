import { readFileSync } from 'node:fs';

const BITS = { CAP_SYS_ADMIN: 21n, CAP_SYS_RESOURCE: 24n };

/** Whether this process has one of Linux's capabilities. Containers and some hosts withhold them, even from root. */
export function hasPrivilege(name: keyof typeof BITS): boolean {
  const effective = /^CapEff:\s+(\w+)$/m.exec(readFileSync('/proc/self/status', 'utf8'))?.[1] ?? '0';
  return ((BigInt(`0x${effective}`) >> BITS[name]) & 1n) === 1n;
}

import type { Hold, Holder } from '@hawser/frontend-csi/client';
import { table } from '../output.js';

/** The pods, or else the mount points, that a holder has the volume for. */
export function usersOf({ pods }: Holder): string {
  const users = pods.map(({ uid, name, namespace, readOnly }) => {
    const user = name === undefined ? uid : [namespace, name].filter(Boolean).join('/');
    return readOnly ? `${user} (read-only)` : user;
  });
  return users.join(', ');
}

function stateOf({ state, problem, condition }: Holder): string {
  const problems = [problem, condition].filter((text) => text !== undefined);
  return problems.length === 0 ? state : `${state}: ${problems.join(' ')}`;
}

export function holdersOf(holds: readonly Hold[]): Holder[] {
  return holds.flatMap(({ holders }) => holders);
}

export function holdersTable(holders: readonly Holder[], first: 'node' | 'handle'): string {
  return table(
    [first === 'node' ? 'HOLDER' : 'VOLUME', 'MODE', 'STATE', 'SINCE', 'CLIENT', 'USED BY'],
    holders.map((holder) => [
      holder[first],
      holder.mode,
      stateOf(holder),
      holder.since,
      holder.client,
      usersOf(holder),
    ]),
  );
}

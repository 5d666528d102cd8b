import type { Holder, Move } from '@hawser/frontend-csi/client';
import { usersOf } from '../client/holders.js';

export function hasEnded({ phase }: Move): boolean {
  return ['done', 'failed', 'cancelled'].includes(phase);
}

/** Such as "copying: The volume can still be used.", with what holds the move up. `holders` are the volume's. */
export function describePhase(move: Move, holders: readonly Holder[]): string {
  const { phase, from, to, problem } = move;
  const users = holders.map(usersOf).filter(Boolean).join(', ');
  const meanings: Readonly<Record<string, string>> = {
    copying: 'The volume can still be used.',
    stopping: users
      ? `Waiting until the volume is unmounted on node ${from}, where it is used by ${users}. Unmount it there, unless that is a pod which Hawser is stopping.`
      : 'The volume takes no new mounts.',
    finishing: `Sending the data that node ${to} lacks.`,
    switching: `The copy on node ${to} takes over.`,
    cleaning: `Removing the original from node ${from}.`,
    undoing: `The volume stays on node ${from}, and its copy is being removed.`,
  };
  return [`${phase}:`, meanings[phase], problem && `Problem: ${problem}`].filter(Boolean).join(' ');
}

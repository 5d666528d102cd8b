import type { Health, NodeInfo } from '@hawser/frontend-csi/client';
import type { Finding } from '@hawser/sdk';
import { describeFreeing } from '../freeing.js';
import { type Problem, failure, failures, warning, warnings } from './findings.js';
import { poolProblems } from './problems.js';

/** Checks the health that a driver reports. Only one with the node's role has attached volumes. */
export function checkHealth({ state, tasks, volumes }: Health, role: string): Finding[] {
  const remedy = state?.includes(' is damaged: ')
    ? 'Stop Hawser first. Its volumes stay mounted meanwhile.'
    : 'Free space on the disk of the data folder, or repair it. Do not delete the state file.';
  const unwritable: Problem[] = state === undefined ? [] : [[state, remedy]];
  const failing = tasks.map(({ name, problem }): Problem => [
    `The task "${name}" has failed: ${problem}`,
    'Hawser keeps restarting it. Fix the cause, which its log may say more about.',
  ]);
  const unusable = volumes.flatMap(({ handle, problem }): Problem[] =>
    problem === undefined
      ? []
      : [
          [
            `${handle}: ${problem}`,
            'If it does not recover, stop its pods on this node. The next pod gets it attached afresh.',
          ],
        ],
  );
  return [
    ...failures('state file', unwritable, 'No write to it has failed.'),
    ...failures('background tasks', failing, 'All are running.'),
    ...(role === 'controller'
      ? []
      : failures('attached volumes', unusable, `None of ${volumes.length} has a problem.`)),
  ];
}

/** No volume can be written in a failed pool. Anything else that is wrong with a pool is a warning. */
export function checkPools(nodes: readonly NodeInfo[], scope: string): Finding[] {
  const problemsOf = (wantFailed: boolean): Problem[] =>
    poolProblems(
      nodes
        .filter(({ stale }) => !wantFailed || stale === undefined)
        .map((node) => ({ ...node, pools: node.pools.filter(({ health }) => (health === 'failed') === wantFailed) })),
    );
  const [failed, others] = [problemsOf(true), problemsOf(false)];
  const remedy = "The space comes back by itself. If the number does not fall, read Hawser's log.";
  return [
    ...failed.map((problem) => failure('pools', problem)),
    ...(failed.length > 0 && others.length === 0 ? [] : warnings('pools', others, 'None is unhealthy or nearly full.')),
    ...describeFreeing(nodes, scope).map((detail) => warning('space being freed', [detail, remedy])),
  ];
}

import type { Command } from 'commander';

interface CommandEntry {
  readonly name: string;
  readonly summary: string;
  /** Only the command that is run gets loaded. `define` gives it its options and its action. */
  readonly load: () => Promise<{ define: (command: Command) => void }>;
}

export const COMMANDS: readonly CommandEntry[] = [
  { name: 'serve', summary: 'Run a back end as a storage driver', load: () => import('./commands/serve.js') },
  { name: 'volume', summary: 'Create, mount, inspect and delete volumes', load: () => import('./commands/volume.js') },
  { name: 'node', summary: 'Show the nodes, their pools and their disks', load: () => import('./commands/node.js') },
  { name: 'job', summary: 'Show and cancel long work, such as copies', load: () => import('./commands/job.js') },
  { name: 'bench', summary: "Measure a CSI driver's calls", load: () => import('./commands/bench.js') },
  {
    name: 'conformance',
    summary: 'Check that a back end keeps its contracts',
    load: () => import('./commands/conformance.js'),
  },
  {
    name: 'doctor',
    summary: 'Find what is wrong with a node and its driver',
    load: () => import('./commands/doctor.js'),
  },
  {
    name: 'new-backend',
    summary: 'Write a small back end to start from',
    load: () => import('./commands/new-backend.js'),
  },
  {
    name: 'take-over',
    summary: "Report whether another CSI driver's volumes can be taken over",
    load: () => import('./commands/take-over.js'),
  },
  { name: 'operator', summary: 'Deploy drivers in a Kubernetes cluster', load: () => import('./commands/operator.js') },
];

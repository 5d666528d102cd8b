// Somebody who follows the manual on the lab's cluster.
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { commandsIn } from '../code-blocks.js';
import { IMAGE, type Installed } from './installed.js';
import { REPO, scratch } from './labs.js';
import { addEmptyModules } from './real-node.js';

export const START = 'getting-started.md';
export const TAG_BUSYBOX = 'ctr -n k8s.io images tag localhost/busybox:lab docker.io/library/busybox:1.37';

/** Each paste has a shell of its own, which takes over the variables and functions of the last. */
const RESUME = 'set -a; if [[ -e .shell ]]; then . ./.shell; fi\n';
const SUSPEND = '\n{ export -p; declare -f; } >.shell';

export type Reader = Awaited<ReturnType<typeof installAsReader>>;

/** Follows docs/getting-started.md up to the storage, in a lab that was started `bare`. */
export async function installAsReader({ kube, ceph }: Installed, limitSeconds = 150) {
  const cwd = scratch();
  symlinkSync(join(REPO, 'deploy'), join(cwd, 'deploy'));

  /** Runs blocks of commands, and returns what they print. */
  async function paste(blocks: string[]) {
    if (blocks.length === 0) throw new Error('That section has no commands.');
    const env = { IMAGE, CEPH_CONF: ceph.configFile };
    const script = [
      'timeout',
      String(limitSeconds),
      'bash',
      '-eo',
      'pipefail',
      '-c',
      RESUME + blocks.join('\n') + SUSPEND,
    ];
    return String((await kube.on('cp', script, { cwd, env, stdin: 'ignore' })).stdout);
  }
  const follow = (page: string, heading: string, level?: '###') => paste(commandsIn(page, heading, level));

  await addEmptyModules(kube);
  // The lab has no registry, so this stands for step 1.
  for (const node of ['node1', 'node2']) await kube.on(node, ['sh', '-c', TAG_BUSYBOX]);
  await follow(START, '3. Install Hawser');
  return { cwd, paste, follow };
}

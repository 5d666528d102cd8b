// Ceph's fence, in seconds: of one RBD volume, of twenty, and of twenty whose node had one of three OSDs. The monitor
// and the OSDs have Ceph's default timing. The trials run in a process that has as many threads as the driver.
import { join } from 'node:path';
import { execa } from 'execa';

export default async function () {
  const options = { env: { UV_THREADPOOL_SIZE: '128' }, stderr: 'inherit' } as const;
  return JSON.parse((await execa('tsx', [join(import.meta.dirname, 'fence-trials.ts')], options)).stdout);
}

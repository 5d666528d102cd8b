// What the Flex shim adds to a call: an unmount with nothing to undo, beside the same call made in process.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import backend from '@hawser/backend-local';
import { driverFiles, serveFlex } from '@hawser/frontend-flex';
import { createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { install, scratch } from '../lab/labs.js';
import { median, rounded, timed } from './csi-load.js';

const ROUNDS = 100;

async function run(program: string, ...args: string[]) {
  const [code] = await once(spawn(program, args, { stdio: 'ignore' }), 'exit');
  if (code !== 0) throw new Error(`${program} failed.`);
}

export default async function () {
  await install('host');
  const dir = scratch();
  const engine = await startEngine({ backend, dataDir: dir, log: createLogger('silent') });
  const server = await serveFlex(engine, { flexDir: dir, kubeletDir: dir });
  const path = join(dir, 'pods/uid/volumes/hawser.dev~local/pv');
  const [through, direct, bare]: number[][] = [[], [], []];
  for (let round = 0; round < ROUNDS; round += 1) {
    through.push(await timed(() => run(driverFiles(dir, 'local').driver, 'unmount', path)));
    direct.push(await timed(() => engine.mounts!.unmount({ path })));
    bare.push(await timed(() => run('curl', '--version')));
  }
  await Promise.all([server.stop(), engine.stop()]);
  const addedMs = median(through) - median(direct);
  return {
    addedMs: rounded(addedMs),
    startingCurlMs: rounded(median(bare)),
    timesStartingCurl: rounded(addedMs / median(bare)),
  };
}

// From starting `hawser serve` to the answer to its first Probe, beside `node -e 0`; and what it then holds when idle.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from '@hawser/frontend-csi/client';
import { startDriver } from '../lab/driver.js';
import { HAWSER, eventually, scratch } from '../lab/labs.js';
import { median, rounded, timed } from './csi-load.js';

const ROUNDS = 15;

async function firstProbeMs(env: NodeJS.ProcessEnv) {
  const dir = scratch();
  const socket = join(dir, 'csi.sock');
  const client = connect(socket);
  const start = performance.now();
  const child = spawn(process.execPath, [HAWSER, 'serve', '--endpoint', socket, '--data-dir', dir], {
    stdio: 'ignore',
    env,
  });
  const ended = once(child, 'exit');
  try {
    while (!existsSync(socket) && child.exitCode === null) await sleep(2);
    await eventually(() => client.identity.probe(), 5000, 2);
    return performance.now() - start;
  } finally {
    client.close();
    child.kill();
    await ended;
  }
}

async function compare(env: NodeJS.ProcessEnv) {
  const [ours, bare]: number[][] = [[], []];
  for (let round = 0; round < ROUNDS; round += 1) {
    bare.push(await timed(() => once(spawn(process.execPath, ['-e', '0'], { stdio: 'ignore', env }), 'exit')));
    ours.push(await firstProbeMs(env));
  }
  return {
    firstProbeMs: rounded(median(ours)),
    bareNodeMs: rounded(median(bare)),
    timesBareNode: rounded(median(ours) / median(bare)),
  };
}

export default async function () {
  // With this variable, Node reads every root certificate as it starts, which slows both sides and flatters the ratio.
  const { NODE_EXTRA_CA_CERTS, ...plain } = process.env;
  const times = {
    ...(await compare(plain)),
    ...(NODE_EXTRA_CA_CERTS && { withExtraCaCerts: await compare(process.env) }),
  };
  const driver = await startDriver(scratch());
  await driver.json('volume', 'list');
  await sleep(3000);
  const { residentMiB } = driver.usage();
  await driver.stop();
  return { ...times, idleMiB: rounded(residentMiB) };
}

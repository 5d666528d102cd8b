import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, jest } from '@jest/globals';
import { MountTable, backgroundCall, createLogger } from '@hawser/sdk';
import { execa } from 'execa';
import { ProcessExecutor } from '../../../packages/sdk/src/host/executor.js';
import { Losetup } from '../../../packages/sdk/src/host/loop-devices.js';
import { scratch } from '../labs.js';

const call = backgroundCall(createLogger('silent'), new AbortController().signal);

it('finds a file among many of its name without asking each device again, and notices one that got another file', async () => {
  const [dir, executor] = [scratch(), new ProcessExecutor()];
  const loops = new Losetup(executor, { table: () => new MountTable('') });
  const files = Array.from({ length: 12 }, (_, index) => {
    mkdirSync(join(dir, `${index}`));
    writeFileSync(join(dir, `${index}`, 'namesake'), Buffer.alloc(4096));
    return join(dir, `${index}`, 'namesake');
  });
  const [spare, last] = [files.pop(), files.pop()];
  const devices = [];
  for (const file of files) devices.push(await loops.attach(file, { readOnly: false }, call));

  const run = jest.spyOn(executor, 'run');
  devices.push(await loops.attach(last, { readOnly: false }, call));
  expect(run).toHaveBeenCalledTimes(2);
  expect(await loops.find(files[0], call)).toEqual([devices[0]]);

  await loops.detach(devices[0], call);
  await execa('losetup', [devices[0], spare]);
  expect([await loops.find(files[0], call), await loops.find(spare, call)]).toEqual([[], [devices[0]]]);
  for (const device of devices) await loops.detach(device, call);
});

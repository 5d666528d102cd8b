import { expect, it, jest } from '@jest/globals';
import { ControllerRpc } from '../src/client/index.js';
import { MOUNT, outcome, startCsi } from './harness.js';

it("puts mutable parameters before the class's, and later changes only those that are given", async () => {
  const { admin, controller, create } = await startCsi();
  expect((await controller.controllerGetCapabilities()).capabilities).toContainEqual({
    rpc: { type: ControllerRpc.MODIFY_VOLUME },
  });
  const handle = await create('data', {
    parameters: { maxReadIops: '100', maxWriteIops: '200' },
    mutableParameters: { maxReadIops: '300' },
  });
  expect((await admin.getVolume({ handle })).limits).toEqual({ maxReadIops: 300, maxWriteIops: 200 });
  await controller.controllerModifyVolume({
    volumeId: handle,
    mutableParameters: { maxWriteIops: '0', maxReadBps: '8Gi' },
  });
  expect((await admin.getVolume({ handle })).limits).toEqual({ maxReadIops: 300, maxReadBps: 8 * 2 ** 30 });
});

it('changes nothing if one parameter is wrong, or does not suit the volume', async () => {
  const { admin, controller, create } = await startCsi();
  const [image, directory] = [await create('image'), await create('directory', { parameters: { type: 'directory' } })];
  for (const [volumeId, more] of [
    [image, { maxWriteIops: 'many' }],
    [image, { type: 'directory' }],
    [directory, {}],
    ['', {}],
  ]) {
    const mutableParameters = { maxReadIops: '100', ...more };
    expect(await outcome(controller.controllerModifyVolume({ volumeId, mutableParameters }))).toMatch(
      /^INVALID_ARGUMENT/,
    );
  }
  expect((await admin.listVolumes()).volumes.map(({ limits }) => limits)).toEqual([undefined, undefined]);
});

it('confirms no mutable parameters, since it has not checked them', async () => {
  const { controller, create } = await startCsi();
  const request = { volumeId: await create('data'), volumeCapabilities: [MOUNT] };
  expect((await controller.validateVolumeCapabilities(request)).confirmed).toBeDefined();
  expect(await controller.validateVolumeCapabilities({ ...request, mutableParameters: { iops: '1' } })).toEqual({
    message: expect.stringContaining('cannot confirm'),
  });
});

it('answers OK for limits that are not enforced, and logs why', async () => {
  const { controller, engine } = await startCsi();
  const modify = jest.spyOn(engine.controller!, 'modifyVolume').mockResolvedValue({ unenforced: 'No cgroup v2.' });
  const warn = jest.spyOn(engine.log, 'warn');
  await controller.controllerModifyVolume({
    volumeId: 'v',
    mutableParameters: { maxReadIops: '9' },
    secrets: { key: 'k' },
  });
  expect(warn.mock.calls).toEqual([
    [expect.stringContaining('not enforced'), { handle: 'v', reason: 'No cgroup v2.' }],
  ]);
  expect(modify.mock.calls[0][1].secrets).toEqual({ key: 'k' });
});

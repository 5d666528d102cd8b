import { Refused, Timeout } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { CLAIMS, CLASSES, MOVES, VOLUMES } from '../../src/kinds.js';
import { reconcileMove } from '../../src/moves/volume-move.js';
import { crashAt, handleOf, inApp, setUp, signal } from './rig.js';

function withMove(spec = {}) {
  const rig = setUp();
  const add = (name, more = {}) =>
    rig.put(MOVES, { metadata: inApp(name), spec: { claimName: name, node: 'b', ...more } });
  add('data', spec);
  const object = (name = 'data') => rig.read(MOVES, inApp(name));
  const step = async (name = 'data') => {
    await reconcileMove(rig.context, `app/${name}`, signal);
    return object(name).status;
  };
  const advance = (fields) => Object.assign(rig.moves.get(handleOf('data')), fields);
  return { ...rig, add, object, step, advance };
}

it('shows a move from its start to its end, and never starts it again', async () => {
  const { step, advance, object, controller, moves } = withMove();
  expect(await step()).toMatchObject({ phase: 'Copying', from: 'a', backend: 'acme' });
  advance({ phase: 'finishing', progress: { done: 1, total: 4 } });
  expect(await step()).toMatchObject({ phase: 'Finishing', progress: { percent: 25 } });
  advance({ phase: 'failed', problem: 'No room.' });
  expect(await step()).toMatchObject({ phase: 'Failed', message: 'The volume stays on node a. No room.' });
  moves.clear();
  expect((await step()).conditions.filter(({ status }) => status === 'True').map(({ type }) => type)).toContain(
    'Failed',
  );
  expect([controller.moveVolume.mock.calls.length, object().metadata.finalizers]).toEqual([1, []]);
});

it.each([1, 2, 3])('starts once, though the leader dies at write %i', async (write) => {
  const { step, faults, controller, moves } = withMove();
  moves.set(handleOf('data'), { id: 'earlier', to: 'b', phase: 'failed' });
  faults.afterWrite = crashAt(write);
  await expect(step()).rejects.toThrow();
  expect(await step()).toMatchObject({ phase: 'Copying', moveId: 'move-1' });
  expect(controller.moveVolume).toHaveBeenCalledTimes(1);
});

it.each([
  ['is still on record', false, 'Cancelled'],
  ['has expired', true, 'Failed'],
])('does not repeat a move whose answer was lost, and which %s', async (_title, hasExpired, phase) => {
  const { step, advance, controller, moves, change } = withMove();
  const start = controller.moveVolume.getMockImplementation();
  controller.moveVolume.mockImplementationOnce((request) =>
    start(request).then(() => Promise.reject(new Timeout('Late.'))),
  );
  await expect(step()).rejects.toThrow('Late.');
  advance({ phase: 'cancelled' });
  if (hasExpired) {
    moves.clear();
    change(MOVES, inApp('data'), { status: { request: { at: '2020-01-01T00:00:00Z' } } });
  }
  expect([(await step()).phase, controller.moveVolume.mock.calls.length]).toEqual([phase, 1]);
});

it.each([
  ['cancels its move', {}, 1],
  ['lets a move that has switched over go on', { phase: 'cleaning' }, 1],
  ['leaves a later move alone', { id: 'later' }, 0],
])('when it is deleted, %s', async (_title, fields, cancels) => {
  const { step, advance, object, controller, client } = withMove();
  await step();
  if (advance(fields).phase === 'cleaning') controller.cancelMove.mockRejectedValue(new Refused('Switched.'));
  await client.delete(MOVES, inApp('data'));
  await step();
  expect([controller.cancelMove.mock.calls.length, object().metadata.finalizers]).toEqual([cancels, []]);
});

it.each([
  ['Pending', 'ClaimNotFound', { claimName: 'none' }, () => undefined],
  ['Pending', 'ClaimNotBound', {}, ({ change }) => change(CLAIMS, inApp('data'), { metadata: { uid: 'decoy' } })],
  ['Pending', 'OtherDriver', {}, ({ engine }) => Object.assign(engine, { name: 'x', driverName: 'x.hawser.dev' })],
  ['Pending', 'UnknownNode', { node: 'c' }, () => undefined],
  ['Pending', 'AnotherMove', {}, ({ moves }) => moves.set(handleOf('data'), { to: 'b', phase: 'copying' })],
  ['Failed', 'NotNodeBound', {}, ({ engine }) => (engine.scope = 'cluster')],
  ['Succeeded', 'AlreadyThere', { node: 'a' }, () => undefined],
])('is %s with the reason %s, and then writes nothing', async (phase, reason, spec, prepare) => {
  const rig = withMove(spec);
  prepare(rig);
  await rig.step();
  const status = await rig.step();
  expect([status.phase, status.conditions[0].reason, rig.faults.writes]).toEqual([phase, reason, 1]);
  expect(rig.controller.moveVolume).not.toHaveBeenCalled();
});

it('is left alone by other back ends once one has taken it up', async () => {
  const { step, engine } = withMove({ node: 'c' });
  const status = await step();
  Object.assign(engine, { name: 'x', driverName: 'x.hawser.dev' });
  expect(await step()).toBe(status);
});

it("starts the moves of one pod's claims only when nothing else holds either up", async () => {
  const { step, add, addClaim, addPod, client, orchestrator, arrived } = withMove();
  addClaim('log');
  addPod('db', { claims: ['data', 'log'] });
  const bare = addPod('bare', { claims: ['log'], metadata: { ownerReferences: [] } });
  add('log');
  const phases = async () => [(await step('log')).phase, (await step()).phase];
  expect([await phases(), await phases()].flat()).toEqual(Array(4).fill('Pending'));
  await client.delete({ kind: 'Pod' }, bare.metadata);
  expect(await phases()).toEqual(['Copying', 'Copying']);
  await orchestrator.check(arrived, 'b', signal);
});

it("passes the class's parameters only to a back end that cannot say them", async () => {
  for (const classes of [true, false]) {
    const { step, engine, put, change, old, controller } = withMove();
    engine.abilities.classes = classes;
    put(CLASSES, { metadata: { name: 'fast' }, parameters: { pool: 'ssd' } });
    change(VOLUMES, old.metadata, { spec: { storageClassName: 'fast' } });
    await step();
    expect(controller.moveVolume.mock.calls[0][0].parameters).toEqual(classes ? undefined : { pool: 'ssd' });
  }
});

import { InvalidArgument, NoSpace, PermissionDenied, Refused, Timeout } from '@hawser/sdk';
import { describe, expect, it } from '@jest/globals';
import { ATTRIBUTES_CLASSES, CLAIMS, CONFIG_MAPS, SECRETS, VOLUMES } from '../src/kinds.js';
import { isOwnProgress } from '../src/volumes/claims.js';
import { modify } from '../src/volumes/modification.js';
import { DRIVER, PV, setUp, signal } from './volume-harness.js';

const [V1, BETA] = ATTRIBUTES_CLASSES;
const SLOW = { maxWriteIops: '10' };
const FAST = { maxWriteIops: '1000' };

function withClasses() {
  const rig = setUp();
  rig.put(V1, { metadata: { name: 'slow' }, driverName: DRIVER, parameters: SLOW });
  rig.put(V1, { metadata: { name: 'fast' }, driverName: DRIVER, parameters: FAST });
  rig.put(V1, { metadata: { name: 'foreign' }, driverName: 'other' });
  const ask = (name) => rig.change(CLAIMS, rig.claim.metadata, { spec: { volumeAttributesClassName: name } });
  const failReading = (versions, error) => {
    const { get } = rig.client;
    rig.client.get = (resource, name) => (versions.includes(resource) ? Promise.reject(error) : get(resource, name));
  };
  return { ...rig, ask, failReading };
}

describe("a new claim's class", () => {
  it.each([
    ['v1', []],
    ['v1beta1', [V1]],
  ])('goes to the volume and the PV, from %s', async (_version, unserved) => {
    const { provision, ask, controller, volume, failReading } = withClasses();
    failReading(unserved, new Refused('No such kind.'));
    await provision(ask('slow'));
    expect(controller.createVolume.mock.calls[0][0].mutableParameters).toEqual(SLOW);
    expect(volume().spec.volumeAttributesClassName).toBe('slow');
  });

  it('is kept in an intent that a released controller leaves alone', async () => {
    const { provision, ask, controller, volume, client, all } = withClasses();
    controller.createVolume.mockRejectedValueOnce(new Timeout('Stuck.'));
    await expect(provision(ask('slow'))).rejects.toThrow('Stuck.');
    expect(JSON.parse(all(CONFIG_MAPS)[0].data.order).version).toBe(2);
    await client.delete(V1, { name: 'slow' });
    await provision(undefined);
    expect(controller.createVolume.mock.calls[1][0].mutableParameters).toEqual(SLOW);
    expect(volume().spec.volumeAttributesClassName).toBe('slow');
  });

  it.each([
    ['absent', undefined, 'absent does not exist'],
    ['foreign', undefined, 'is for the driver other'],
    ['slow', new Refused('No such kind.'), 'does not serve VolumeAttributesClass'],
    ['slow', new PermissionDenied('No.'), "rights with the chart's"],
  ])('%s, read with %s, fails only its own claim', async (name, error, message) => {
    const { provision, ask, controller, volume, failReading } = withClasses();
    if (error) failReading([V1, BETA], error);
    await expect(provision(ask(name))).rejects.toThrow(message);
    expect(controller.createVolume).not.toHaveBeenCalled();
    await provision(ask(null));
    expect(volume().spec.csi.volumeHandle).toBe('h');
  });
});

describe('a change of class', () => {
  const UNRELATED = { type: 'FileSystemResizePending', status: 'True' };

  async function bound(current?) {
    const rig = withClasses();
    await rig.provision(rig.ask(current));
    const status = { phase: 'Bound', currentVolumeAttributesClassName: current, conditions: [UNRELATED] };
    rig.change(CLAIMS, rig.claim.metadata, { status });
    rig.events.record.mockClear();
    const now = () => rig.read(CLAIMS, rig.claim.metadata);
    return {
      ...rig,
      now,
      step: (seen = now()) => modify(rig.context, seen, rig.volume(), signal),
      applied: () => rig.controller.modifyVolume.mock.calls.map(([{ parameters }]) => parameters),
      recorded: () => rig.events.record.mock.calls.map(([, type, reason]) => `${type} ${reason}`),
      state() {
        const { currentVolumeAttributesClassName: current, modifyVolumeStatus: change, conditions } = now().status;
        expect(conditions[0]).toEqual(UNRELATED);
        const own = conditions.slice(1).map(({ type }) => type);
        return [current, change?.status, change?.targetVolumeAttributesClassName, ...own].filter(Boolean).join(' ');
      },
    };
  }

  it('is in progress while the driver works, and is made once', async () => {
    const { ask, step, state, controller, applied, recorded, volume } = await bound('slow');
    await step();
    let during;
    controller.modifyVolume.mockImplementation(async () => ((during = state()), {}));
    const stale = ask('fast');
    await step().then(() => step(stale));
    expect([during, state()]).toEqual(['slow InProgress fast ModifyingVolume', 'fast']);
    expect([applied(), volume().spec.volumeAttributesClassName]).toEqual([[FAST], 'fast']);
    expect(recorded()).toEqual(['Normal VolumeModify', 'Normal VolumeModifySuccessful']);
  });

  it('warns of limits that are not enforced', async () => {
    const { ask, step, state, controller, events } = await bound();
    controller.modifyVolume.mockResolvedValue({ unenforced: 'Node n1 has cgroup v1.' });
    await step(ask('slow'));
    expect(state()).toBe('slow');
    expect(events.record.mock.lastCall.slice(1)).toEqual([
      'Warning',
      'VolumeLimitsNotEnforced',
      'Node n1 has cgroup v1.',
    ]);
  });

  it('is pending until the class exists', async () => {
    const { ask, step, state, put, recorded } = await bound();
    await expect(step(ask('late'))).rejects.toThrow('does not exist');
    expect([state(), recorded()]).toEqual(['Pending late ModifyVolumeError', ['Warning VolumeModifyFailed']]);
    put(V1, { metadata: { name: 'late' }, driverName: DRIVER, parameters: FAST });
    await step();
    expect(state()).toBe('late');
  });

  it('that is infeasible stays so while it is tried again, and is rolled back to the earlier class', async () => {
    const { ask, step, state, controller, applied, volume } = await bound('slow');
    const during = [];
    controller.modifyVolume.mockImplementation(async ({ parameters }) => {
      during.push(state());
      if (parameters === FAST) throw new InvalidArgument('Too fast.');
      return {};
    });
    await expect(step(ask('fast'))).rejects.toThrow('Too fast.');
    await expect(step()).rejects.toThrow('Too fast.');
    expect([during[1], state()]).toEqual(Array(2).fill('slow Infeasible fast ModifyVolumeError'));
    expect(volume().spec.volumeAttributesClassName).toBe('slow');
    await step(ask('slow'));
    expect([state(), applied().at(-1)]).toEqual(['slow', SLOW]);
  });

  it('to a class of another driver is infeasible, and can be cancelled', async () => {
    const { ask, step, state, applied, recorded } = await bound();
    await expect(step(ask('foreign'))).rejects.toThrow('is for the driver other');
    expect(state()).toBe('Infeasible foreign ModifyVolumeError');
    await step(ask(null));
    expect([state(), applied(), recorded().at(-1)]).toEqual(['', [], 'Normal VolumeModifyCanceled']);
  });

  it('is infeasible for a FlexVolume', async () => {
    const { ask, step, state, change } = await bound();
    change(VOLUMES, PV, { spec: { csi: null, flexVolume: { options: { volumeId: 'h' } } } });
    await expect(step(ask('slow'))).rejects.toThrow('only on a CSI volume');
    expect(state()).toBe('Infeasible slow ModifyVolumeError');
  });

  it.each([
    [new Timeout('No.'), 'fast', [SLOW, SLOW, FAST], 'fast'],
    [new Timeout('No.'), null, [SLOW, SLOW], 'slow'],
    [new NoSpace('No.'), 'fast', [SLOW, FAST], 'fast'],
    [new NoSpace('No.'), null, [SLOW], ''],
  ])('that failed with %s, followed by one to %s, applies %j', async (error, next, expected, end) => {
    const { ask, step, state, controller, applied } = await bound();
    controller.modifyVolume.mockRejectedValueOnce(error);
    await expect(step(ask('slow'))).rejects.toThrow('No.');
    expect(state()).toBe('InProgress slow ModifyingVolume ModifyVolumeError');
    await step(ask(next));
    await step();
    expect([applied(), state()]).toEqual([expected, end]);
  });

  it('is finished first if the claim changes under it', async () => {
    const { ask, step, state, controller, applied } = await bound();
    controller.modifyVolume.mockImplementationOnce(async () => (ask('fast'), {}));
    await expect(step(ask('slow'))).rejects.toThrow();
    await step().then(() => step());
    expect([applied(), state()]).toEqual([[SLOW, SLOW, FAST], 'fast']);
  });

  it('is not made for a claim that only names the PV', async () => {
    const { ask, step, change, applied } = await bound();
    change(VOLUMES, PV, { spec: { claimRef: { uid: 'another' } } });
    await step(ask('slow'));
    expect(applied()).toEqual([]);
  });

  it.each([
    [['provisioner', 'controller-expand', 'controller-modify'], 'controller-modify'],
    [['provisioner', 'controller-expand'], 'controller-expand'],
    [['provisioner'], 'provisioner'],
  ])('with the Secrets %j uses %s', async (uses, expected) => {
    const keys = uses.flatMap((use) => [
      [`csi.storage.k8s.io/${use}-secret-name`, use],
      [`csi.storage.k8s.io/${use}-secret-namespace`, 'app'],
    ]);
    const rig = withClasses();
    for (const name of uses) rig.put(SECRETS, { metadata: { name, namespace: 'app' }, data: { key: btoa(name) } });
    rig.storageClass.parameters = Object.fromEntries(keys);
    await rig.provision(rig.claim);
    rig.change(CLAIMS, rig.claim.metadata, { status: { phase: 'Bound' } });
    await modify(rig.context, rig.ask('slow'), rig.volume(), signal);
    expect(rig.controller.modifyVolume.mock.calls[0][1].secrets).toEqual({ key: expected });
  });

  it("cuts a back-off short, though the controller's own record of it does not", async () => {
    const { ask, step, now, change, claim } = await bound();
    const asked = ask('absent');
    await expect(step()).rejects.toThrow();
    const failed = now();
    const resized = change(CLAIMS, claim.metadata, { status: { capacity: { storage: '30Gi' } } });
    const pairs = [
      [failed, asked],
      [resized, failed],
      [ask('slow'), asked],
    ];
    expect(pairs.map((pair) => isOwnProgress(...pair))).toEqual([true, false, false]);
  });
});

import { toHawserError } from '../../errors.js';
import { ensure, skip } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { type Effect, intercepted } from '../effects/interception.js';
import { fenceOn, startFenceableWriter } from '../fenceable-writer.js';
import { type OpenVolume, randomData } from '../open-volume.js';
import { CREDENTIAL } from '../second-node.js';

export const SAMPLE_BYTES: number = 64 * 1024;
const SAMPLES = 8;

/** A shorter secret could turn up anywhere by chance. */
const SHORTEST_SECRET = 8;

/**
 * Makes a new device where a deleted one had `data` at each of some positions. Samples spread up to the very end stand
 * for a device that may have whole GiB.
 */
export async function reuseDevice(
  context: CheckContext,
  data: Buffer,
): Promise<{ opened: OpenVolume; positions: number[]; empty: boolean }> {
  context.needDevice();
  context.needRoot();
  const spec = context.spec();
  const positions = Array.from({ length: SAMPLES }, (_, index) => (spec.size / SAMPLES) * (index + 1) - SAMPLE_BYTES);
  const old = await context.createDirectly(spec);
  const { opened } = await context.node.attach(old);
  for (const position of positions) await opened.write(data, position);
  await opened.close();
  await context.deleteDirectly(old);
  const volume = await context.createDirectly(spec);
  return { opened: (await context.node.attach(volume)).opened, positions, empty: volume.empty === true };
}

export const safetyChecks: readonly Check[] = [
  {
    id: 'safety/in-use',
    promise: 'If delete() refuses a volume that is attached, it throws InUse and leaves the data.',
    remedy: 'Find out whether the volume is in use before removing any part of it.',
    async run(context) {
      const data = randomData();
      const volume = await context.createDirectly();
      const { opened } = await context.node.attach(volume);
      await opened.write(data);
      const error = await context.deleteDirectly(volume).then(() => undefined, toHawserError);
      if (!error) skip('The storage system does not show the volume as in use.');
      const remedy = 'Recognise the answer that says that the volume is in use, and throw InUse for it.';
      ensure(error.code === 'InUse', `delete() threw ${error.code}: ${error.message}`, remedy);
      ensure(await context.find(volume.ref), 'delete() threw InUse, and the volume is gone.');
      await opened.ensureHolds(data, 'After the refusal, the volume');
    },
  },
  {
    id: 'safety/old-data',
    promise: 'A new device shows no old data, up to its end.',
    remedy: 'Zero or thin-provision the whole volume, not only its start.',
    async run(context) {
      const data = randomData(SAMPLE_BYTES);
      const { opened, positions } = await reuseDevice(context, data);
      for (const position of positions) {
        ensure(!(await opened.holds(data, position)), `It has a deleted volume's data at byte ${position}.`);
      }
    },
  },
  {
    id: 'safety/late-unfence',
    promise: "An earlier attachment's unfence() that lands late lifts no later fence.",
    remedy: 'The client keeps its name from one attachment to the next, so name each fence by its `hold`.',
    async run(context) {
      const { harness, node } = context;
      context.ability('fencer');
      if (harness.engine.scope !== 'cluster') skip('Each volume is on one node.');
      // A back end of the first release knows no holds.
      if (!harness.options.backend.traits) skip('The back end declares no traits.');
      const volume = await context.createDirectly();
      const earlier = await node.clientOf(volume);
      const writer = await startFenceableWriter(context, node, volume);
      await writer.fence();
      await fenceOn(context, volume)('unfence', earlier);
      await writer.ensureCutOff("after an earlier attachment's unfence()");
    },
  },
  {
    id: 'safety/secrets',
    promise: "A call's secrets reach no command line, ref, label, attribute or mount option.",
    remedy: 'Give a program its secret in `input`, in `env` or in a file. Attributes are in plain view.',
    async run(context) {
      const { harness, node } = context;
      const secrets = Object.entries(harness.options.secrets ?? {}).filter(
        ([key, value]) => CREDENTIAL.test(key) && value.length >= SHORTEST_SECRET,
      );
      if (secrets.length === 0) skip('The kit was given no key, password or token among its secrets.');
      const exposed = new Map<string, string>();
      const intercept = <T>(effect: Effect<T>): Promise<T> => {
        if (effect.kind === 'command')
          exposed.set(effect.text, `the command line of ${effect.text.split(' ')[0] ?? ''}`);
        return effect.perform();
      };
      await intercepted({ intercept }, async () => {
        const volume = await context.createDirectly();
        exposed.set(JSON.stringify(volume), 'the volume that create() returned');
        if (harness.has('snapshots')) await context.snapshotDirectly(volume);
        const { source } = await node.attachSource(volume);
        exposed.set(JSON.stringify(source), 'the source that attach() returned');
        exposed.set(JSON.stringify(await node.grant(volume)), 'the attributes that grant() returned');
      });
      for (const [text, where] of exposed) {
        for (const [key, value] of secrets) ensure(!text.includes(value), `The secret "${key}" is in ${where}.`);
      }
    },
  },
];

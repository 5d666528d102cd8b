import type { ClassParameters, VolumeInfo } from '../../engine/api.js';
import { toHawserError } from '../../errors.js';
import { ensure, ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';
import { randomData } from '../open-volume.js';

type Values = Record<string, string>;

function samplesOf(context: CheckContext): ClassParameters {
  context.ability('modification');
  const { mutableParameters = {} } = context.harness.options;
  if (Object.keys(mutableParameters).length === 0) skip('Give values to try in the option mutableParameters.');
  return mutableParameters;
}

/** Returns a function that asks the storage system for a volume's values of the sample parameters. */
function readerOf(context: CheckContext): (volume: VolumeInfo) => Promise<Values> {
  const { harness } = context;
  const names = Object.keys(samplesOf(context));
  const { readParameter } = harness.options;
  if (!readParameter) skip('Say how to read a parameter back in the option readParameter.');
  return async (volume) => {
    const { ref } = await context.backendVolumeOf(volume);
    const values: Values = {};
    for (const name of names) values[name] = await harness.callBackend(() => readParameter(ref, name));
    return values;
  };
}

export const modificationChecks: readonly Check[] = [
  {
    id: 'modify/in-use',
    promise: 'modifyParameters() works on a volume in use, can be repeated on an idle one, and keeps its data.',
    remedy: 'Change the volume in place, and succeed if it has the values already.',
    async run(context) {
      const samples = samplesOf(context);
      const data = randomData();
      const volume = await context.create();
      await context.node.withOpenVolume(volume, async (opened) => {
        await opened.write(data);
        await context.modify(volume, samples);
      });
      await context.modify(volume, samples);
      await context.node.ensureHolds(volume, data, 'The modified volume');
    },
  },
  {
    id: 'modify/given',
    promise: 'modifyParameters() applies each parameter that is given, as create() does, and leaves the rest.',
    remedy: 'Set only the parameters that are defined, and give none of the mutableParameters a default.',
    async run(context) {
      const [samples, read] = [samplesOf(context), readerOf(context)];
      // The storage system may spell a value in its own way.
      const wanted = await read(await context.create({ mutableParameters: samples }));
      const volume = await context.create();
      const expected = await read(volume);
      for (const [name, value] of Object.entries(samples)) {
        ensure(
          wanted[name] !== expected[name],
          `A new volume has the same ${name} with the value "${value}" as without.`,
          'Have create() apply the mutable parameters too, and give the kit values that the class does not have.',
        );
        await context.modify(volume, { [name]: value });
        expected[name] = wanted[name] ?? '';
        ensureSame(`Its parameters after a change of ${name}`, await read(volume), expected);
      }
    },
  },
  {
    id: 'modify/unsuitable',
    promise:
      'If one parameter does not suit the volume, modifyParameters() throws InvalidArgument and changes nothing.',
    remedy: 'Check all of the parameters against the volume before setting any.',
    async run(context) {
      const [samples, read] = [samplesOf(context), readerOf(context)];
      const { unsuitableParameters = {} } = context.harness.options;
      if (Object.keys(unsuitableParameters).length === 0) skip('The option unsuitableParameters names none.');
      const volume = await context.create();
      const before = await read(volume);
      const error = await context
        .modify(volume, { ...samples, ...unsuitableParameters })
        .then(() => undefined, toHawserError);
      ensure(error, 'It took a parameter that does not suit the volume.');
      ensure(error.code === 'InvalidArgument', `It threw ${error.code}: ${error.message}`);
      ensureSame('Its parameters after the refusal', await read(volume), before);
    },
  },
];

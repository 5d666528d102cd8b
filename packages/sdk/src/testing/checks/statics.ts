import type { Attributes, Volume } from '../../contracts/volume-manager.js';
import { toHawserError } from '../../errors.js';
import { ensure, ensureSame, skip } from '../assertions.js';
import type { Check } from '../check.js';
import type { CheckContext } from '../check-context.js';

/** What a hand-written volume leads to. Attributes that are not enough may be refused. */
async function follow(context: CheckContext, name: string, attributes: Attributes): Promise<Volume | undefined> {
  const statics = context.ability('statics');
  const ref = await context.harness
    .callBackend((call) => statics.resolve(name, attributes, call))
    .catch((error: unknown) => {
      if (!['InvalidArgument', 'NotFound'].includes(toHawserError(error).code)) throw error;
    });
  return typeof ref === 'string' ? context.find(ref) : undefined;
}

export const staticChecks: readonly Check[] = [
  {
    id: 'static/resolve',
    promise: 'A volume that is named by hand is found, and has the same id as under its own ref.',
    remedy: 'Build the id from the volume, not from the ref. Two ids for one volume let two nodes write to it.',
    async run(context) {
      context.ability('statics');
      const { staticAttributes } = context.harness.options;
      const spec = context.spec();
      const { ref, id, attributes = {} } = await context.createDirectly(spec);
      const values: Attributes = { ...attributes, name: spec.name, ref };
      const given = Object.entries(staticAttributes ?? attributes).map(([key, value]): [string, string] => [
        key,
        value.replace(/\{(\w+)\}/g, (whole, name: string) => values[name] ?? whole),
      ]);
      const found = await follow(context, staticAttributes ? spec.name : ref, Object.fromEntries(given));
      // Its own attributes may lead to another volume, such as the share that it is in.
      if (!staticAttributes && found?.labels.kit !== spec.name) {
        skip('Say how to name a volume by hand, in the option staticAttributes.');
      }
      ensure(found, 'It is not found.', 'Have resolve() give a ref that get() finds, or correct staticAttributes.');
      ensureSame('Its id', found.id, id);
    },
  },
  {
    id: 'static/unknown',
    promise: 'A hand-written volume that names nothing leads to no volume.',
    remedy: 'Have resolve() return undefined for what it does not recognise, and never fall back to a default.',
    async run(context) {
      context.ability('statics');
      await context.createDirectly();
      const found = await follow(context, context.newName(), {});
      ensure(!found, `A made-up name with no attributes leads to ${found?.ref ?? ''}.`);
    },
  },
];

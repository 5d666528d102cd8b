import { InvalidArgument, PermissionDenied, Refused } from '@hawser/sdk';
import type { ClassParameters } from '@hawser/sdk/engine';
import { ATTRIBUTES_CLASSES } from '../kinds.js';
import { type FrontEnd, frontEndOf } from '../names.js';
import type { ReconcileContext } from './context.js';
import { getServed } from './served-version.js';

/**
 * A VolumeAttributesClass's parameters, for a volume of this front end. Classes are read when a claim names one, and never
 * watched, so a cluster that lacks the kind, or a controller that lacks the right, fails only such claims.
 */
export async function mutableParametersOf(
  { client, engine }: ReconcileContext,
  name: string,
  frontEnd: FrontEnd,
  signal: AbortSignal,
): Promise<ClassParameters> {
  if (frontEnd === 'flex')
    throw new InvalidArgument(
      'Kubernetes allows a VolumeAttributesClass only on a CSI volume. Remove it, and use `hawser volume modify`.',
    );
  const { object } = await getServed(client, ATTRIBUTES_CLASSES, name, signal).catch((cause: unknown) => {
    if (!(cause instanceof PermissionDenied)) throw cause;
    throw new PermissionDenied(`${cause.message} Compare the controller's rights with the chart's.`, { cause });
  });
  if (!object) throw new Refused(`The VolumeAttributesClass ${name} does not exist. Create it, or name another.`);
  if (frontEndOf(engine, object.driverName) !== 'csi')
    throw new InvalidArgument(
      `The VolumeAttributesClass ${name} is for the driver ${object.driverName}. Name one for ${engine.driverName}.`,
    );
  return object.parameters ?? {};
}

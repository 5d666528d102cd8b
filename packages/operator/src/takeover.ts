// The other CSI drivers that a back end stands in for.
import type { Stored } from '@hawser/kube';
import type { Pod } from '@hawser/kube-controllers/internal';
import { InvalidArgument } from '@hawser/sdk';
import { driverNameOf } from './driver-name.js';
import type { StorageBackend } from './kinds.js';

type Backend = Stored<StorageBackend>;

const FLAG = '--take-over=';

export function takeoverArguments({ spec }: Backend): string[] {
  return (spec.takeOver ?? []).map((driver) => FLAG + driver);
}

/** The drivers that have left `spec.takeOver`, and that some of these pods still serve. */
export function beingGivenBack({ spec }: Backend, pods: readonly Pod[]): string[] {
  const served = pods
    .flatMap((pod) => pod.spec?.containers ?? [])
    .flatMap(({ args = [] }) => args)
    .flatMap((argument) => (argument.startsWith(FLAG) ? argument.slice(FLAG.length) : []));
  return [...new Set(served)].filter((driver) => !spec.takeOver?.includes(driver));
}

/** Two back ends that serve one name would provision, and delete, each other's volumes. The first to record it has it. */
export function refuseTakenNames(backend: Backend, all: readonly Backend[]): void {
  for (const other of all.filter(({ metadata }) => metadata.name !== backend.metadata.name)) {
    const taken = other.status?.takeOver ?? [];
    const clash =
      backend.spec.takeOver?.find((driver) => taken.includes(driver) || driver === other.status?.driverName) ??
      taken.find((driver) => driver === driverNameOf(backend));
    if (clash !== undefined)
      throw new InvalidArgument(
        `The back end ${other.metadata.name} serves ${clash} already. Remove that name from one of the two.`,
      );
  }
}

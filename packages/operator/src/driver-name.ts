// Whose a CSI driver's name is. Two drivers of one name would provision, and delete, each other's volumes.
import type { Stored } from '@hawser/kube';
import { BACKEND_LABEL } from '@hawser/kube-controllers/internal';
import { InvalidArgument } from '@hawser/sdk';
import { driverName } from '@hawser/sdk/engine';
import type { CsiDriver, StorageBackend } from './kinds.js';

type Backend = Stored<StorageBackend>;

export function driverNameOf({ metadata, spec }: Backend): string {
  return spec.driverName ?? driverName(metadata.name);
}

/** The other back end that got this one's driver name first. The CRD keeps anyone from choosing a default name. */
export function rivalOf(backend: Backend, all: readonly Backend[]): string | undefined {
  const others = all.filter(({ metadata }) => metadata.name !== backend.metadata.name);
  return others.find(({ status }) => status?.driverName === driverNameOf(backend))?.metadata.name;
}

/** A default name can only be this back end's, so a CSIDriver that was made for it by hand is taken over. */
export function isOwnCsiDriver(backend: Backend, { metadata }: CsiDriver): boolean {
  return backend.spec.driverName === undefined || metadata?.labels?.[BACKEND_LABEL] === backend.metadata.name;
}

export function nameTakenError(backend: Backend, rival: string): InvalidArgument {
  return new InvalidArgument(
    `The driver name ${driverNameOf(backend)} is taken by the back end ${rival}. Delete this StorageBackend, and create ` +
      'it with another driverName.',
  );
}

export function foreignCsiDriverError(backend: Backend): InvalidArgument {
  const name = driverNameOf(backend);
  return new InvalidArgument(
    `The CSIDriver ${name} was not made for this back end. If it is another driver's, create this StorageBackend ` +
      `again with another driverName. If it is this one's, run: kubectl label --overwrite csidriver ${name} ` +
      `${BACKEND_LABEL}=${backend.metadata.name}`,
  );
}

"""What a manifest says of a model's outliner."""

from pydantic import BaseModel, ConfigDict, Field

# A lesion may fill this share of a field's side; the rest shows its surroundings.
_FILLED_SHARE = 0.7
# How far a field usually moves, along one axis, until it is centred on the lesion.
_MOVE_FROM_A_CLICK_MM, _MOVE_FROM_A_CENTER_MM = 8, 5
# An outline's box is shorter than its longest diameter: about 0.86 of it on LIDC-IDRI's nodules.
_EXTENT_OF_DIAMETER = 0.95


class OutlinerSpec(BaseModel):
    """The cubic fields of voxels that an outliner reads."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    voxels: int = Field(description="A side")
    pitches_mm: tuple[float, ...] = Field(description="The voxel sizes, for small to large lesions")
    region_mm: float = Field(description="The side of the cube around a point that it may look at")

    def level_for(self, extent_mm: float) -> int:
        """The index of the finest pitch whose field holds a lesion of this extent."""
        room = _FILLED_SHARE * self.voxels
        return sum(int(extent_mm > room * pitch) for pitch in self.pitches_mm[:-1])

    def likely_side_mm(self, diameter_mm: float | None) -> float:
        """The side of a cube around a point that holds the last field, for most such points."""
        if diameter_mm is None:
            # Cutting twice costs more than cutting for the second pitch, which serves up to 35 mm.
            pitch_mm = self.pitches_mm[:2][-1]
            return min(self.region_mm, self.voxels * pitch_mm + 2 * _MOVE_FROM_A_CLICK_MM)
        pitch_mm = self.pitches_mm[self.level_for(_EXTENT_OF_DIAMETER * diameter_mm)]
        return min(self.region_mm, self.voxels * pitch_mm + 2 * _MOVE_FROM_A_CENTER_MM)

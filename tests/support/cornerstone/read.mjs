// Reads an SR and a SEG with Cornerstone3D's adapters, as OHIF does, and saves what they found.
// Usage: read.cjs REPORT SEGMENTATION OUTPUT IMAGE...
import fs from "fs";
import dcmjs from "dcmjs";
import { adaptersSEG, adaptersSR } from "@cornerstonejs/adapters";
import { metaData } from "@cornerstonejs/core";

const [reportPath, segmentationPath, outputPath, ...imagePaths] = process.argv.slice(2);
const { DicomMessage, DicomMetaDictionary } = dcmjs.data;
const bytesOf = (path) => new Uint8Array(fs.readFileSync(path)).buffer;
const datasetOf = (path) =>
  DicomMetaDictionary.naturalizeDataset(DicomMessage.readFile(bytesOf(path)).dict);

const images = new Map(imagePaths.map((path, index) => [`image:${index}`, datasetOf(path)]));

function modulesOf(image) {
  return {
    instance: image,
    generalImageModule: { sopInstanceUID: image.SOPInstanceUID },
    generalSeriesModule: { seriesInstanceUID: image.SeriesInstanceUID, modality: "CT" },
    imagePixelModule: { samplesPerPixel: 1, bitsAllocated: 16 },
    imagePlaneModule: {
      frameOfReferenceUID: image.FrameOfReferenceUID,
      rows: image.Rows,
      columns: image.Columns,
      imageOrientationPatient: image.ImageOrientationPatient,
      rowCosines: image.ImageOrientationPatient.slice(0, 3),
      columnCosines: image.ImageOrientationPatient.slice(3),
      imagePositionPatient: image.ImagePositionPatient,
      rowPixelSpacing: image.PixelSpacing[0],
      columnPixelSpacing: image.PixelSpacing[1],
    },
  };
}
metaData.addProvider((type, id) => (images.has(id) ? modulesOf(images.get(id))[type] : undefined));

function points() {
  const ids = Object.fromEntries([...images].map(([id, image]) => [`${image.SOPInstanceUID}:1`, id]));
  const { MeasurementReport } = adaptersSR.Cornerstone3D;
  const tools = MeasurementReport.generateToolState(datasetOf(reportPath), ids, metaData);
  return (tools.Probe ?? []).map(({ annotation, TrackingUniqueIdentifier }) => ({
    tracking_uid: TrackingUniqueIdentifier,
    label: annotation.data.label,
    lps_mm: [...annotation.data.handles.points[0]],
  }));
}

// Each marked voxel, as its segment, its image's place in the arguments, its row and its column.
async function voxels() {
  const { Segmentation } = adaptersSEG.Cornerstone3D;
  const { labelMapImages } = await Segmentation.createFromDICOMSegBuffer(
    [...images.keys()],
    bytesOf(segmentationPath),
    { metadataProvider: metaData },
  );
  const found = [];
  labelMapImages[0].forEach((map, index) => {
    map.getPixelData().forEach((segment, at) => {
      if (segment) found.push([segment, index, Math.floor(at / map.columns), at % map.columns]);
    });
  });
  return found;
}

voxels().then((found) => {
  fs.writeFileSync(outputPath, JSON.stringify({ points: points(), voxels: found }));
});

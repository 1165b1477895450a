use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{FileOp, FileReply, ImageFormat, MAX_IMAGE};
use hotcell_text::escaped_path;
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::Call;
use super::definition::Tool;
use super::file_call::{self, Access};
use super::outcome::Image;
use super::{Effect, Outcome};

#[derive(Deserialize, JsonSchema)]
pub struct ViewImage {
    path: String,
}

impl Tool for ViewImage {
    const NAME: &str = "view_image";
    const DESCRIPTION: &str = "Look at a PNG, JPEG, GIF or WebP file of up to 10 MiB.";
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let op = FileOp::Image { path: WirePath::new(call.path(&self.path)?) };
        match file_call::perform(call, op).await? {
            FileReply::Image { path, format, content } => {
                let size = content.len() as u64;
                ensure!(size <= MAX_IMAGE, "the cell sent more than it was asked for");
                let mime_type = match format {
                    ImageFormat::Png => "image/png",
                    ImageFormat::Jpeg => "image/jpeg",
                    ImageFormat::Gif => "image/gif",
                    ImageFormat::Webp => "image/webp",
                };
                let mut outcome = Outcome::new(format!(
                    "{}: {mime_type}, {size} bytes",
                    escaped_path(path.as_path())
                ));
                outcome.set("path", path.to_string());
                outcome.set("mime_type", mime_type);
                outcome.set("size", size);
                outcome.image = Some(Image {
                    mime_type: mime_type.to_owned(),
                    base64: BASE64_STANDARD.encode(content),
                });
                Ok(outcome)
            }
            other => Ok(file_call::refusal(call, Access::Read, other)),
        }
    }
}
